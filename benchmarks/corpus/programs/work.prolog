% Backtracking, garbage and exceptions. Judging adds tabling, continuations, engines, threads and stack overflow.
:- initialization(main, main).
:- table fibonacci/2.

queens(N, Queens) :- numlist(1, N, Rows), place(Rows, [], Queens).
place([], Queens, Queens).
place(Rows, Placed, Queens) :-
    select(Row, Rows, Rest), \+ (nth1(Distance, Placed, Other), abs(Row - Other) =:= Distance),
    place(Rest, [Row|Placed], Queens).
fibonacci(N, N) :- N < 2.
fibonacci(N, F) :- N >= 2, A is N - 1, B is N - 2, fibonacci(A, FA), fibonacci(B, FB), F is FA + FB.
endless(N) :- M is N + 1, endless(M), atom(M).
show(Term) :- print(Term), nl.

main([Role]) :-
    aggregate_all(count, queens(7, _), Count), show(Count),
    forall(between(1, 20000, N), (atom_concat(word, N, Word), assertz(word(Word)))), garbage_collect,
    catch(atom_length(_, _), error(Error, _), show(Error)),
    (Role == judge -> judge ; true).

judge :-
    fibonacci(300, F), show(F),
    reset((shift(ball), show(resumed)), Ball, Rest), show(Ball), call(Rest),
    engine_create(Q, queens(6, Q), Engine), engine_next(Engine, First), show(First),
    thread_create(queens(8, _), Thread), thread_join(Thread, Status), show(Status),
    set_prolog_flag(stack_limit, 20_000_000), catch(endless(0), error(Kind, _), show(Kind)),
    freeze(X, show(woken(X))), X = 1, retractall(word(_)), garbage_collect_atoms,
    get_prolog_backtrace(3, Frames), length(Frames, Depth), show(Depth).
