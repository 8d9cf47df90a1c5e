import java.lang.invoke.*;
import java.util.*;
import java.util.concurrent.*;
import java.util.stream.*;

/** Garbage, compiled code and exceptions. Judging adds faults in compiled code, stack overflow and a full heap. */
public class Work {
    record Node(Node left, Node right, String label) {}

    static Node tree(int depth) { return depth == 0 ? null : new Node(tree(depth - 1), tree(depth - 1), "node " + depth); }
    static int size(Node node) { return node == null ? 1 : size(node.left) + size(node.right); }
    static int endless(int n) { return endless(n + 1) + 1; }
    static int ratio(int[] numbers, int i) { return 1000 / numbers[i]; }

    static void failure(Callable<?> work) {
        try {
            work.call();
        } catch (Throwable error) {
            System.out.println(error.getClass());
        }
    }

    public static void main(String[] arguments) throws Throwable {
        boolean judging = arguments[0].equals("judge");
        System.out.println(IntStream.range(0, 12).parallel().map(i -> size(tree(judging ? 15 : 14))).sum());
        System.gc();
        try {
            Stream.of(1, 0).forEach(n -> ratio(new int[] {n}, 0));
        } catch (ArithmeticException error) {
            error.printStackTrace(System.out);
        }
        if (!judging) return;

        int[] numbers = {1, 2, 3, 0};
        long sum = 0;
        for (int i = 0; i < 3_000_000; i++) sum += ratio(numbers, i % 3);
        failure(() -> ratio(null, 0));
        failure(() -> ratio(numbers, 3));
        failure(() -> endless(0));
        failure(() -> Stream.generate(() -> new long[100_000]).toList());
        MethodHandle handle = MethodHandles.lookup().findStatic(Work.class, "tree", MethodType.methodType(Node.class, int.class));
        System.out.println(sum + " " + handle.invoke(2) + " " + Thread.getAllStackTraces().containsKey(Thread.currentThread()));
    }
}
