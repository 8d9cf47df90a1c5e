// Garbage, threads and exceptions. Judging adds hardware faults, filters, generated code and aborted threads.
using System;
using System.Linq;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Threading;
using System.Threading.Tasks;

class Work {
    Work left, right;

    delegate int Comparison(ref int a, ref int b);
    [DllImport("libc")] static extern void qsort(int[] numbers, IntPtr count, IntPtr size, Comparison compare);

    static Work Tree(int depth) => depth == 0 ? null : new Work { left = Tree(depth - 1), right = Tree(depth - 1) };
    static int Size(Work node) => node == null ? 1 : Size(node.left) + Size(node.right);
    [MethodImpl(MethodImplOptions.NoInlining)] static int Ratio(int[] numbers) => 1000 / numbers[0];

    static void Failure(Action work) {
        try {
            work();
        } catch (Exception error) when (error.Message != "") {
            Console.WriteLine(error);
        } finally {
            Console.WriteLine("finally");
        }
    }

    static void Main(string[] arguments) {
        bool judging = arguments[0] == "judge";
        var tasks = Enumerable.Range(0, 12).Select(i => Task.Run(() => Size(Tree(judging ? 17 : 16)))).ToList();
        Console.WriteLine(tasks.Sum(task => task.Result));
        GC.Collect();
        Failure(() => int.Parse("x"));
        if (!judging) return;

        Failure(() => Ratio(null));
        Failure(() => Ratio(new int[1]));
        var made = new DynamicMethod("Seven", typeof(int), null);
        made.GetILGenerator().Emit(OpCodes.Ldc_I4_7);
        made.GetILGenerator().Emit(OpCodes.Ret);
        int[] numbers = { 9, (int)made.Invoke(null, null), 3 };
        qsort(numbers, (IntPtr)3, (IntPtr)4, (ref int a, ref int b) => a - b);
        Console.WriteLine(string.Join(" ", numbers));
        var started = new ManualResetEvent(false);
        var spinner = new Thread(() => {
            try {
                for (started.Set(); ; ) Tree(5);
            } catch (ThreadAbortException) {
                Console.WriteLine("aborted");
            }
        });
        spinner.Start();
        started.WaitOne();
        spinner.Abort();
        spinner.Join();
    }
}
