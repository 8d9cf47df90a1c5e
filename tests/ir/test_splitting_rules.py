import re

import pytest
from llvm_tools import early_ir

from hotfold.ir_passes import run_ir_passes

TEMPLATE = """
target triple = "x86_64-pc-linux-gnu"
@g = global i32 0
declare void @barrier() convergent
declare void @once() noduplicate
declare i32 @external(ptr, i32)
declare i32 @personality(...)
define i32 @callee(ptr %p, i32 %n) {{
  store i32 %n, ptr @g
  ret i32 %n
}}
define i32 @caller(ptr %p, i32 %n) {attributes} personality ptr @personality {{
entry:
  %test = {test}
  br i1 %test, label %join, label %side
side:
  {side}
join:
  {above}
  %r = {call}
  ret i32 %r
}}
"""
DEFAULTS = {
    "attributes": "",
    "test": "icmp eq ptr %p, null",
    "side": "br label %join",
    "above": "",
    "call": "call i32 @callee(ptr %p, i32 %n)",
}


@pytest.fixture
def split(tmp_path):
    def run(text=None, **changes):
        (tmp_path / "in.ll").write_text(text or TEMPLATE.format_map(DEFAULTS | changes))
        remarks = run_ir_passes(tmp_path / "in.ll", tmp_path / "out.ll", ["callsite-splitting"])
        return (tmp_path / "out.ll").read_text(), [remark.name for remark in remarks]

    return run


def arguments(text):
    return sorted(re.findall(r"call i32 @callee\((.*?)\)", text))


def adds(count):
    return "\n".join(f"%a{index} = add i32 %n, {index}" for index in range(count))


def test_null_test_gives_null_and_nonnull(split):
    text, remarks = split()
    assert (arguments(text), remarks) == (["ptr nonnull %p, i32 %n", "ptr null, i32 %n"], ["Split"])
    assert "%phi.call = phi i32" in text


def test_phi_of_constants(split):
    text, _ = split(
        test="icmp ult i32 %n, 3", above="%k = phi i32 [1, %entry], [2, %side]", call="call i32 @callee(ptr %p, i32 %k)"
    )
    assert arguments(text) == ["ptr %p, i32 1", "ptr %p, i32 2"]
    assert "%k =" not in text


def test_equal_address_does_not_replace_a_pointer(split):
    text, remarks = split(test="icmp eq ptr %p, @g")
    assert (arguments(text), remarks) == (["ptr %p, i32 %n"] * 2, ["Split"])


def test_musttail_takes_its_return_along(split):
    text, _ = split(call="musttail call i32 @callee(ptr %p, i32 %n)")
    assert len(re.findall(r"musttail call .*\n +ret i32", text)) == 2
    assert "join:" not in text


def test_code_above_may_cost_four(split):
    assert split(above=adds(4))[1] == ["Split"]


INVOKE = """invoke i32 @callee(ptr %p, i32 %n) to label %next unwind label %pad
pad:
  %caught = landingpad {ptr, i32} cleanup
  ret i32 0
next:"""


@pytest.mark.parametrize(
    ("reason", "changes"),
    [
        ("TooCostly", {"above": adds(5)}),
        ("NotDuplicable", {"call": "call i32 @callee(ptr %p, i32 %n) convergent"}),
        ("NotDuplicable", {"call": "call i32 @callee(ptr %p, i32 %n) noduplicate"}),
        ("NotDuplicable", {"above": "call void @barrier()"}),
        ("NotDuplicable", {"above": "call void @once()"}),
        ("OptNone", {"attributes": "noinline optnone"}),
        ("Invoke", {"call": INVOKE}),
        ("IndirectBranch", {"side": "indirectbr ptr %p, [label %join]"}),
        ("TooManyEdges", {"side": "br i1 undef, label %join, label %third\nthird:\n br label %join"}),
        (
            "NotFirst",
            {
                "test": "icmp ult i32 %n, 3",
                "above": f"%k = phi i32 [1, %entry], [2, %side]\n{adds(1)}",
                "call": "call i32 @callee(ptr %p, i32 %k)",
            },
        ),
        (None, {"call": "call i32 @external(ptr %p, i32 %n)"}),
        (None, {"call": "call i32 @callee(ptr nonnull %p, i32 %n)"}),
        (None, {"above": "call i32 @callee(ptr %p, i32 0) nounwind willreturn memory(read)", "call": "add i32 %n, 1"}),
    ],
)
def test_call_is_left_alone_with_its_reason(split, reason, changes):
    text, remarks = split(**changes)
    assert remarks == ([reason] if reason else [])
    assert ".split" not in text


LOOP = """
define void @callee(i32 %n) {{
  ret void
}}
define void @caller(i32 %n, i1 %skip) {{
entry:
  br i1 %skip, label %after, label %before
before:
  br label %loop
loop:
  {in_loop}
  %again = icmp ne i32 %n, 0
  br i1 %again, label %loop, label %after, !llvm.loop !0
after:
  {after_loop}
  ret void
}}
!0 = distinct !{{!0}}
"""


@pytest.mark.parametrize(
    ("place", "hinted"), [("in_loop", "br label %loop"), ("after_loop", "br i1 %again, label %loop, label %loop.split")]
)
def test_loop_hint_stays_only_on_the_back_edge(split, place, hinted):
    text, remarks = split(LOOP.format_map({"in_loop": "", "after_loop": "", place: "call void @callee(i32 %n)"}))
    assert remarks == ["Split"]
    assert re.findall(r" +(.*), !llvm.loop", text) == [hinted]


def test_copies_keep_their_line_and_debug_records(tmp_path):
    source = tmp_path / "lines.c"
    source.write_text(
        "int callee(int *p, int n) { return p ? *p : n; }\n"
        "void note(void);\n"
        "int caller(int *p, int n) {\n"
        "  if (!p) note();\n"
        "  int more = n + 1;\n"
        "  return callee(p, more);\n"
        "}\n"
    )
    [remark] = run_ir_passes(early_ir(source, tmp_path / "in.bc", "-g"), tmp_path / "out.ll", ["callsite-splitting"])
    assert (remark.line, remark.function) == (6, "caller")
    assert remark.message == "split the call of callee: a branch makes argument 1 constant"
    text = (tmp_path / "out.ll").read_text()
    copies = re.findall(r"(%\d+) = add nsw.*\n +#dbg_value\(i32 (%\d+),.*\n.*call i32 @callee.*!dbg (!\d+)", text)
    assert [(added == described, f"{place} = !DILocation(line: 6," in text) for added, described, place in copies] == [
        (True, True)
    ] * 2


RECORDS = """
define void @callee(i32 %n, i32 %m) {
  ret void
}
define i32 @caller(i32 %n, i1 %skip, ptr %place) !dbg !3 {
entry:
  %zero = icmp eq i32 %n, 0
  br i1 %zero, label %join, label %other
other:
  br label %join
join:
  %m = phi i32 [ %n, %entry ], [ 7, %other ]
  %sum = add i32 %m, 1
  RECORD
  call void @callee(i32 %n, i32 %sum), !dbg !6
  ret i32 %sum
}
!llvm.dbg.cu = !{!0}
!llvm.module.flags = !{!2}
!0 = distinct !DICompileUnit(language: DW_LANG_C11, file: !1, emissionKind: FullDebug)
!1 = !DIFile(filename: "a.c", directory: "/")
!2 = !{i32 2, !"Debug Info Version", i32 3}
!3 = distinct !DISubprogram(name: "caller", file: !1, type: !8, unit: !0, spFlags: DISPFlagDefinition)
!4 = !DILocalVariable(name: "v", scope: !3, type: !DIBasicType(name: "long", size: 64, encoding: DW_ATE_signed))
!5 = !DILabel(scope: !3, name: "again", file: !1, line: 1)
!6 = !DILocation(line: 1, scope: !3)
!7 = distinct !DIAssignID()
!8 = !DISubroutineType(types: !{})
"""
PART = "DW_OP_LLVM_fragment, 32, 32"
SUM = f"DW_OP_LLVM_arg, 0, DW_OP_LLVM_arg, 1, DW_OP_plus, DW_OP_stack_value, {PART}"


@pytest.mark.parametrize(
    ("record", "copies", "in_join"),
    [
        ("value(i32 %m, !4, !DIExpression(), !6)", ["value(i32 %n", "value(i32 7"], "value(i32 poison"),
        ("value(i32 %sum, !4, !DIExpression(), !6)", ["value(i32 %sum"] * 2, "value(i32 %"),
        ("value(!{}, !4, !DIExpression(), !6)", ["value(ptr poison"] * 2, "value(!"),
        ("declare(ptr %place, !4, !DIExpression(), !6)", ["declare(ptr %place"] * 2, "declare(ptr %place"),
        (
            "assign(i32 %n, !4, !DIExpression(), !7, ptr %place, !DIExpression(), !6)",
            ["value(i32 %n"] * 2,
            "assign(i32 %n",
        ),
        (
            f"value(!DIArgList(i32 %n, i32 %sum), !4, !DIExpression({SUM}), !6)",
            [f"value(ptr poison, !DIExpression({PART})"] * 2,
            "value(!DIArgList(i32 %n, i32 %)",
        ),
        ("label(!5, !6)", [], "label("),
    ],
    ids=["phi", "merged", "empty", "declare", "assign", "list", "label"],
)
def test_each_kind_of_debug_record_stays_true(split, record, copies, in_join):
    text, remarks = split(RECORDS.replace("RECORD", f"#dbg_{record}"))
    assert remarks == ["Split"]
    *copied, kept = (re.sub(r", !\d+|(?<=%sum)\d+|(?<=%)\d+", "", line) for line in re.findall(r"#dbg_(.*)", text))
    assert len(copied) == len(copies) and all(map(str.startswith, sorted(copied), copies))
    assert kept.startswith(in_join)
