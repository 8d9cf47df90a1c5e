(* Garbage and exceptions. Judging adds compaction, finalizers, signals, threads and stack overflow. *)
type tree = Leaf | Node of tree * string * tree

let judging = Sys.argv.(1) = "judge"
let rec tree depth = if depth = 0 then Leaf else Node (tree (depth - 1), string_of_int depth, tree (depth - 1))
let rec size = function Leaf -> 1 | Node (left, _, right) -> size left + size right
let rec mixed n =
  if n = 0 then [] else
  (match n mod 5 with 0 -> tree 1 | 1 -> tree 2 | 2 -> Node (Leaf, "", tree 1) | 3 -> tree 3 | _ -> Leaf) :: mixed (n - 1)
let rec fail_at depth = if depth = 0 then failwith "bottom" else 1 + fail_at (depth - 1)
let rec endless n = 1 + endless (n + 1)

let () =
  Printexc.record_backtrace true;
  let table = Hashtbl.create 16 in
  for i = 1 to 60 do Hashtbl.replace table (i mod 7) (tree (if judging then 14 else 13)) done;
  Printf.printf "%d\n" (Hashtbl.fold (fun _ node sum -> sum + size node) table 0);
  Printf.printf "%d\n" (List.fold_left (fun sum node -> sum + size node) 0 (mixed 30000));
  (try ignore (fail_at 3) with Failure _ -> Printexc.print_backtrace stdout);
  if judging then begin
    Gc.finalise (fun _ -> print_endline "finalized") (tree 3);
    Gc.compact ();
    (try ignore (endless 0) with Stack_overflow -> print_endline "overflow");
    Sys.set_signal Sys.sigalrm (Signal_handle (fun _ -> raise Exit));
    (try
       ignore (Unix.setitimer ITIMER_REAL { it_interval = 0.; it_value = 0.05 });
       while true do ignore (Sys.opaque_identity (tree 3)) done
     with Exit -> print_endline "signal");
    let sizes = Array.make 3 0 in
    List.iter Thread.join (List.init 3 (Thread.create (fun i -> sizes.(i) <- size (tree (15 + i)))));
    print_endline (Digest.to_hex (Digest.string (Marshal.to_string (sizes, tree 8) [])))
  end
