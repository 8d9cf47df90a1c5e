%% Processes, garbage and exceptions. Judging adds tables, links, timers, binaries, a port and the compiler.
-module(work).
-export([main/1]).

tree(0) -> leaf;
tree(Depth) -> {tree(Depth - 1), integer_to_binary(Depth), tree(Depth - 1)}.

ring(Next) -> receive N -> Next ! N + 1, ring(Next) end.

show(Term) -> io:format("~p~n", [Term]).

main([Role]) ->
    show([erlang:phash2(tree(Depth)) || Depth <- lists:seq(10, case Role of "judge" -> 17; _ -> 15 end)]),
    First = lists:foldl(fun(_, Next) -> spawn(fun() -> ring(Next) end) end, self(), lists:seq(1, 1000)),
    show(lists:foldl(fun(_, N) -> First ! N, receive M -> M end end, 0, lists:seq(1, 50))),
    try lists:map(fun(N) -> 1 div N end, [1, 0]) catch Class:Reason:Stack -> show({Class, Reason, lists:sublist(Stack, 3)}) end,
    Role == "judge" andalso judge(),
    halt().

judge() ->
    Table = ets:new(squares, [ordered_set]),
    [ets:insert(Table, {N, N * N}) || N <- lists:seq(1, 20000)],
    show(ets:select_count(Table, [{{'_', '$1'}, [{'==', {'rem', '$1', 7}, 2}], [true]}])),
    process_flag(trap_exit, true),
    spawn_opt(fun() -> tree(30) end, [link, {max_heap_size, #{size => 100000, error_logger => false}}]),
    receive {'EXIT', _, Why} -> show(Why) end,
    erlang:send_after(10, self(), timer),
    receive timer -> show(os:cmd("echo port")) end,
    Packed = term_to_binary(maps:from_list([{N, tree(N rem 5)} || N <- lists:seq(1, 500)]), [compressed]),
    show({map_size(binary_to_term(Packed)), re:run("abracadabra", "a(.)a", [global]), catch binary_to_atom(<<255>>)}),
    show(lists:foldl(fun erlang:'*'/2, 1, lists:seq(1, 2000)) rem 1000003),
    {ok, _, Code} = compile:file(filename:join(os:getenv("PROGRAMS"), "work.erl"), [binary, deterministic]),
    show(erlang:md5(Code)).
