%% erl -s shapes main SHAPE: repeats one shape of stack. After a warm-up the process is called `steady`.
-module(shapes).
-export([main/1, outer/0, native/0, nif/0, sleeps/0, callback/0, guards/0, processes/0, deep/0, churn/0]).
-export([odd/0, even/0]).

spin(0, Total) -> Total;
spin(Count, Total) -> spin(Count - 1, Total + Count rem 7). % the loop

middle() ->
    Total = spin(100000, 0), % the call
    Total + 1.

outer() -> middle() + 1.

native() -> byte_size(erlang:md5(binary:copy(<<"0123456789abcdef">>, 50000))) + 1.

burn(_Count) -> erlang:nif_error(not_loaded).
nif() -> burn(200000) + 1.
doze() -> erlang:nif_error(not_loaded).
sleeps() -> doze() + 1.

callback() -> length(lists:map(fun(Item) -> middle() + Item end, [1])).

%% A comparison is C code that gets no process, and during which the stack pointer stays in a register.
compare(0, _, _) -> 0;
compare(Count, Left, Right) when Left >= Right -> compare(Count - 1, Left, Right).
guards() -> compare(200, lists:seq(1, 1000), lists:seq(1, 1000)) + 1.

processes() ->
    Work = fun() -> exit(outer() + outer()) end,
    [receive {'DOWN', Monitor, _, _, _} -> ok end || {_, Monitor} <- [spawn_monitor(Work) || _ <- lists:seq(1, 8)]].

recurse(0) -> spin(2000000, 0);
recurse(Depth) -> recurse(Depth - 1) + 1.
deep() -> recurse(900) + 1.

odd() -> spin(4000000, 0) + 1.
even() -> spin(4000000, 0) + 1.

%% Each module has the same name and size, and is purged so that the next gets its memory.
churn() ->
    Number = erlang:unique_integer([positive, monotonic]) + 1000,
    Name = list_to_atom("made_" ++ integer_to_list(Number)),
    Callee = {remote, 1, {atom, 1, shapes}, {atom, 1, element(Number rem 2 + 1, {even, odd})}},
    Body = [{op, 1, '+', {call, 1, Callee, []}, {integer, 1, 1}}],
    Function = {function, 1, Name, 0, [{clause, 1, [], [], Body}]},
    {ok, made, Code} = compile:forms([{attribute, 1, module, made}, {attribute, 1, export, [{Name, 0}]}, Function]),
    {module, made} = code:load_binary(made, "made.erl", Code),
    [made:Name() || _ <- lists:seq(1, 4)],
    code:delete(made),
    code:purge(made).

repeat(Shape, End) ->
    ?MODULE:Shape(),
    erlang:monotonic_time(millisecond) > End orelse repeat(Shape, End).

run(Shape, Variable, Default) ->
    Seconds = list_to_float(os:getenv(Variable, Default)),
    repeat(Shape, erlang:monotonic_time(millisecond) + round(Seconds * 1000)).

main([Shape]) ->
    (Shape == nif orelse Shape == sleeps) andalso erlang:load_nif("./nif", 0),
    run(Shape, "SECONDS_OF_WARM_UP", "0.5"),
    file:write_file("/proc/self/comm", "steady"),
    run(Shape, "SECONDS_OF_RUN", "0.7"),
    file:write_file("/proc/self/comm", "ending"),
    halt().
