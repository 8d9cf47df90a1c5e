# What a copy runs to count calls and instructions by call path. `lanes.s` has the rare cases.
#
# Each thread owns a lane of the recording, a shared mapping of a file, and its GS register points there. A lane holds a
# tree of nodes, the CURRENT one, and a COUNT of instructions that the program's blocks add to and that these routines
# hand on to that node. A call of a function that is already on the path gets a node whose FOLD leads back there.
#
# No return address changes, and there is no shadow stack to fall out of step. Instead, the place of each return address
# has an entry in private memory, in which a function leaves its node when it is entered. After each of its calls, and
# at each landing pad, it takes the node from there. So it does not matter how control came back.
#
# Only a function that uncounted code has called must restore the state as it returns. FOREIGN is the frame of the
# innermost one. Counted code tells its own indirect calls from those by putting its stack pointer in EXPECTED.
#
# A signal handler is such a function. It leaves the lane's variables exactly as it found them, so any routine may be
# interrupted anywhere. All keep every register, but not the flags.

.macro settle_count                     # Leaves the current node in ecx. Changes rdx.
    mov ecx, dword gs:[CURRENT]
    mov rdx, qword gs:[COUNT]
    mov qword gs:[COUNT], 0
    add qword gs:[rcx+INSTRUCTIONS], rdx

.macro find_entry                       # From a frame in rax to its entry. Changes rcx. Needs `map_entries`.
    mov rcx, rax
    shr rcx, REGION_BITS-3
    and ecx, TABLE_BYTES-8
    add rcx, qword gs:[TABLE]
entries:
    cmp qword [rcx], 0
    je no_entries
    and eax, REGION_BYTES-8
    shl eax, 3
    add rax, qword [rcx]

.macro map_entries
no_entries:
    call MAP_ENTRIES
    jmp entries

.macro count_call                       # Of the function in edx, by the node in ecx. Leaves the callee's node in edx.
    imul eax, edx, HASH_FACTOR
    shr eax, 18
    xor eax, ecx
    or eax, BUCKETS+3
    shl rdx, 32
    or rdx, rcx
    mov eax, dword gs:[rax-3]
probe:
    cmp rdx, qword gs:[rax+PARENT]
    jne chain
counted:
    inc qword gs:[rax+CALLS]
    mov edx, dword gs:[rax+FOLD]
    add edx, eax
    mov dword gs:[CURRENT], edx

.macro follow_chain
chain:
    mov eax, dword gs:[rax+CHAIN]
    test eax, eax
    jne probe
    call FIND_NODE
    jmp counted

.macro fill_entry                       # At rax, with the node in edx.
    mov dword [rax+ITS_NODE], edx
    mov edx, dword gs:[LANE]
    mov dword [rax+ITS_LANE], edx
    mov rdx, qword gs:[FOREIGN]
    mov qword [rax+ITS_FOREIGN], rdx

.macro load_entry                       # At rax. Changes rcx.
    mov ecx, dword [rax+ITS_LANE]
    cmp ecx, dword gs:[LANE]
    jne moved
loadable:
    mov rcx, qword [rax+ITS_FOREIGN]
    mov qword gs:[FOREIGN], rcx
    mov ecx, dword [rax+ITS_NODE]
    mov dword gs:[CURRENT], ecx

.macro adopt_entry
moved:
    call ADOPT
    jmp loadable

.macro require_own_lane                 # A new thread or process inherits GS. Changes rcx.
    rdgsbase rcx
    test rcx, rcx
    je not_own
    rdfsbase rcx
    cmp rcx, qword gs:[THREAD]
    jne not_own
    mov ecx, dword [rel OWN_PID]
    cmp ecx, dword gs:[PID]
    je own
not_own:
    call CLAIM_LANE
own:

# The caller of each ENTER has pushed its function; that of the first two, GAP bytes below its frame.
.routine ENTER
    push rax
    push rcx
    push rdx
    settle_count
    mov edx, dword [rsp+32]
    count_call
    lea rax, [rsp+40+GAP]
    find_entry
    fill_entry
    pop rdx
    pop rcx
    pop rax
    ret 8
    follow_chain
    map_entries

# A function that makes no call needs no entry.
.routine ENTER_LEAF
    push rax
    push rcx
    push rdx
    settle_count
    mov dword gs:[CALLER], ecx
    mov edx, dword [rsp+32]
    count_call
    pop rdx
    pop rcx
    pop rax
    ret 8
    follow_chain

# Through the function's old address, with its frame in rax: if the entry has no room for a jump, a later place has one.
.routine ENTER_BY_POINTER
    push rax
    push rcx
    push rdx
    rdgsbase rcx
    test rcx, rcx
    je unexpected
    add rax, 8
    cmp rax, qword gs:[EXPECTED]
    jne unexpected
    mov qword gs:[EXPECTED], 0
enter:
    settle_count
    mov edx, dword [rsp+32]
count:
    count_call
    mov rax, qword [rsp+16]
    find_entry
    fill_entry
    pop rdx
    pop rcx
    pop rax
    ret 8
    follow_chain
    map_entries
unexpected:
    require_own_lane
    mov edx, dword [rsp+32]
    shr edx, 1
    lea rcx, [rel IMAGE]
    lea rdx, [rcx+rdx-FILE_BASE]
    mov rax, qword [rsp+16]
    cmp rdx, qword gs:[TAIL_TARGET]
    jne called_back
    mov qword gs:[TAIL_TARGET], 0       # The jump of TAIL_CALL has come here, so its frame has not been left after all.
    call RESUME
    jmp enter
called_back:
    call SAVE_STATE
    mov ecx, dword gs:[CURRENT]
    mov edx, dword [rsp+32]
    or edx, THROUGH_UNCOUNTED
    jmp count

# Makes the frame in rax the innermost foreign one. Changes rax, rcx and rdx.
.routine SAVE_STATE
    push rsi
    push rdi
    push r8
    mov rsi, rax
    mov r8, qword gs:[COUNT]
    settle_count
# An exception or long jump may have ended in uncounted code. A frame that is this near lies on the same stack, so
# it is gone if it is not above this one, or if its return address is not there any more.
    mov rdi, qword gs:[FOREIGN]
drop:
    mov rax, rdi
    sub rax, rsi
    add rax, NEAR
    cmp rax, 2*NEAR
    ja save
    mov rax, rdi
    call FIND_ENTRY
    cmp rdi, rsi
    jbe gone
    mov rcx, qword [rdi]
    cmp rcx, qword [rax+ITS_RETURN]
    je save
gone:
    xor r8d, r8d
    add rax, BEFORE
    call LOAD_ENTRY
    mov rax, rdi
    mov rdi, qword gs:[FOREIGN]
    cmp rdi, rax
    ja drop
save:
    mov rax, rsi
    call FIND_ENTRY
    mov rcx, qword [rsi]
    mov qword [rax+ITS_RETURN], rcx
    mov qword [rax+ITS_COUNT], r8
    mov rcx, qword gs:[EXPECTED]
    mov qword [rax+ITS_EXPECTED], rcx
    mov ecx, dword gs:[CALLER]
    mov dword [rax+ITS_CALLER], ecx
    add rax, BEFORE
    mov edx, dword gs:[CURRENT]
    fill_entry
    mov qword gs:[EXPECTED], 0
    mov qword gs:[FOREIGN], rsi
    pop r8
    pop rdi
    pop rsi
    ret

.routine FIND_ENTRY
    find_entry
    ret
    map_entries

.routine LOAD_ENTRY
    load_entry
    ret
    adopt_entry

# The rest take a frame in rax, and may change it.

# Before a return.
.routine LEAVE
    cmp rax, qword gs:[FOREIGN]
    jne done
    push rcx
    push rdx
    settle_count
    call FIND_ENTRY
    mov rcx, qword [rax+ITS_EXPECTED]
    mov qword gs:[EXPECTED], rcx
    mov edx, dword [rax+BEFORE+ITS_LANE]
    add rax, BEFORE
    call LOAD_ENTRY
    cmp edx, dword gs:[LANE]
    jne restored
    mov rdx, qword [rax-BEFORE+ITS_COUNT]
    sub qword gs:[rcx+INSTRUCTIONS], rdx
    mov qword gs:[COUNT], rdx
    mov ecx, dword [rax-BEFORE+ITS_CALLER]
    mov dword gs:[CALLER], ecx
restored:
    pop rdx
    pop rcx
done:
    ret

# Before a jump to code that may be uncounted, and so may return without LEAVE. As for ENTER, but with the target pushed.
.routine TAIL_CALL
    push rax
    lea rax, [rsp+24+GAP]
    cmp rax, qword gs:[FOREIGN]
    je leave
    add rax, 8
    mov qword gs:[EXPECTED], rax
    jmp done
leave:
    call LEAVE
    mov rax, qword [rsp+16]
    mov qword gs:[TAIL_TARGET], rax
done:
    pop rax
    ret 8

# After a call that only counted code can have returned from.
.routine RESUME
    push rcx
    push rdx
    settle_count
    find_entry
    load_entry
    pop rdx
    pop rcx
    ret
    map_entries
    adopt_entry

# After a call of a counted function that makes none, and that stays on its stack.
.routine RESUME_AFTER_LEAF
    mov eax, dword gs:[CURRENT]
    push rdx
    mov rdx, qword gs:[COUNT]
    mov qword gs:[COUNT], 0
    add qword gs:[rax+INSTRUCTIONS], rdx
    mov eax, dword gs:[CALLER]
    mov dword gs:[CURRENT], eax
    pop rdx
    ret

# After any other call, which may return in another thread or process.
.routine RESUME_ANYWHERE
    push rcx
    push rdx
    require_own_lane
    mov qword gs:[EXPECTED], 0
    settle_count
    find_entry
    load_entry
    pop rdx
    pop rcx
    ret
    map_entries
    adopt_entry

# Before a call by a function whose unwind rules do not tell its frame. Its stack pointer stands in for that.
.routine MARK_FRAME
    push rcx
    push rdx
    call FIND_ENTRY
    mov edx, dword gs:[CURRENT]
    fill_entry
    pop rdx
    pop rcx
    ret

# From a parent and a function in rdx to their node in eax, which is added if need be. Changes rcx and rdx.
# Past the limit, each function has one node under OVERFLOW.
.routine FIND_NODE
    push rsi
    push rdi
search:                                 # edi: the bucket. ecx: the function.
    mov rcx, rdx
    shr rcx, 32
    imul edi, ecx, HASH_FACTOR
    shr edi, 18
    xor edi, edx
    or edi, BUCKETS+3
    mov eax, dword gs:[rdi-3]
probe:
    cmp rdx, qword gs:[rax+PARENT]
    je done
    mov eax, dword gs:[rax+CHAIN]
    test eax, eax
    jne probe

    mov esi, edx                        # esi: the node to fold into, or else one of the top two.
    cmp esi, OVERFLOW
    je allocate
    cmp byte gs:[IS_FULL], 0
    jne overflow
    cmp dword gs:[rsi+PARENT], OVERFLOW
    je overflow
    shr ecx, 1
climb:
    cmp esi, OVERFLOW
    jbe allocate
    mov eax, dword gs:[rsi+FUNCTION]
    shr eax, 1
    cmp eax, ecx
    je allocate
    mov esi, dword gs:[rsi+PARENT]
    jmp climb

allocate:
    mov eax, dword gs:[FREE]
    movzx ecx, word gs:[FREE]
    cmp ecx, BUCKETS
    jae grow
    lea ecx, [rax+NODE_BYTES]
    cmpxchg dword gs:[FREE], ecx        # A signal handler may have come between.
    jne allocate
    cmp esi, OVERFLOW
    jbe link
    sub esi, eax
    mov dword gs:[rax+FOLD], esi
link:
    mov ecx, dword gs:[rdi-3]
    mov dword gs:[rax+CHAIN], ecx
    mov qword gs:[rax+PARENT], rdx
    mov dword gs:[rdi-3], eax
    jmp done

grow:
    mov ecx, LIMIT
    cmp edx, OVERFLOW
    jne take
    mov ecx, CAPACITY
take:
    call GROW_LANE
    test ecx, ecx
    jne allocate
    mov byte gs:[IS_FULL], 1
    mov eax, OVERFLOW
    cmp edx, eax
    je done
overflow:
    shr rdx, 33
    shl rdx, 33
    or rdx, OVERFLOW
    jmp search
done:
    pop rdi
    pop rsi
    ret
