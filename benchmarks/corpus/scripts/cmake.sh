cat > CMakeLists.txt <<END
cmake_minimum_required(VERSION 3.20)
project(corpus C CXX)
include(CheckSymbolExists)
check_symbol_exists(fork unistd.h HAS_FORK)
find_package(Threads)
foreach(number RANGE 200)
  string(REGEX REPLACE "([0-9])" "n\\\\1" name \${number})
  add_library(\${name} OBJECT $PROJECT/tests/binary/programs/processes.c)
endforeach()
END
/usr/bin/cmake -B out -DCMAKE_EXPORT_COMPILE_COMMANDS=1 | grep -v done && cksum out/{Makefile,compile_commands.json}
[ "$1" = judge ] || exit 0
/usr/bin/cmake --build out --target n7 && /usr/bin/cmake --help-full | cksum && /usr/bin/cmake -E sha256sum out/Makefile
/usr/bin/cmake -E tar cJf archive.tar.xz CMakeLists.txt && /usr/bin/cmake -E tar tf archive.tar.xz
echo 'math(EXPR x "1 / 0")' > bad.cmake && /usr/bin/cmake -P bad.cmake || echo "status $?"
