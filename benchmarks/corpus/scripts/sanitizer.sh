# Prints the report on each fault that is named, without addresses and process numbers. The frames keep their names.
for fault in "$@"; do
    setarch -R "$BUILT/faults" "$fault" > report 2>&1 || echo "status $?"
    grep -aE '^ +#[0-9] |Sanitizer|leak of|of size' report | sed -E 's/0x[0-9a-f]+|==[0-9]+==|[pt]id=[0-9]+|T[0-9]{2,}|M[0-9]+//g' |
        if [ "$fault" = stack ]; then grep -o 'Sanitizer: stack-overflow'; else cat; fi
done
