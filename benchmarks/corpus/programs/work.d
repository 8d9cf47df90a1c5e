// Garbage, fibers and exceptions. Judging adds chained exceptions, threads that the collector stops, and a backtrace.
import core.memory, core.thread;
import std.algorithm, std.conv, std.range, std.stdio, std.string;

class Node {
    Node left, right;
    string label;
    this(int depth) {
        label = depth.to!string;
        if (depth) left = new Node(depth - 1), right = new Node(depth - 1);
    }
    size_t size() { return left ? left.size + right.size : label.length; }
}

void failAt(int depth, bool again) {
    try {
        if (depth) failAt(depth - 1, again);
        throw new Exception("bottom");
    } finally {
        if (again) throw new Exception(text("cleanup ", depth));
    }
}

// Which of two exceptions is caught depends on whether the runtime sees that both were thrown in one frame.
pragma(inline, false) string firstOfTwo(int round, bool twice) {
    try {
        scope (exit) if (twice) "not a number".to!int;
        if (round % 4 == 0) failAt(0, false);
        return "none";
    } catch (ConvException) {
        return "second";
    } catch (Exception) {
        return "first";
    }
}

void main(string[] arguments) {
    const judging = arguments[1] == "judge";
    int[string] sizes;
    foreach (round; 0 .. 10) sizes[text(new Node(12 + round % 2 + judging).size)]++;
    writeln(sizes.keys.sort);
    long sum;
    auto fiber = new Fiber({
        foreach (i; 0 .. 300) {
            try failAt(3, false);
            catch (Exception error) sum += error.msg.length;
            Fiber.yield();
        }
    }, 1 << 18);
    while (fiber.state != Fiber.State.TERM) fiber.call();
    writeln(sum, 400.iota.map!(round => firstOfTwo(round, judging && round % 200 == 0)).array.sort.group);
    if (!judging) return;

    try failAt(3, true);
    catch (Exception error) {
        for (Throwable link = error; link; link = link.next) writeln(link.msg);
        foreach (frame; error.info) writeln(frame.to!string.findSplitBefore("[0x")[0].strip);
    }
    auto threads = 3.iota.map!(_ => new Thread({ foreach (i; 0 .. 5) { new Node(12); GC.collect(); } }).start).array;
    threads.each!(thread => thread.join);
    try writeln(arguments[sum]);
    catch (Error error) writeln(typeid(error));
}
