// A compiler of formulas, the stack machine that runs them, and a hash of the results.
function tokens(text) {
    var found = [];
    for (var at = 0; at < text.length; at++) {
        var start = at;
        while (text[at] >= "0" && text[at] <= "9" && text[at + 1] >= "0" && text[at + 1] <= "9") at++;
        if (text[at] !== " ") found.push(text.slice(start, at + 1));
    }
    return found;
}

var LEVELS = {"^": 1, "+": 2, "-": 2, "*": 3, "%": 3};
function compile(text) {
    var words = tokens(text), at = 0, code = [];
    (function expression(level) {
        var word = words[at++];
        if (word === "(") { expression(1); at++; }
        else code.push(word === "x" ? {op: "load"} : {op: "constant", value: parseInt(word, 10)});
        while (LEVELS[words[at]] >= level) {
            var op = words[at++];
            expression(LEVELS[op] + 1);
            code.push({op: op});
        }
    })(1);
    return code;
}

function execute(code, x) {
    var stack = [], top = -1;
    for (var at = 0; at < code.length; at++) {
        switch (code[at].op) {
        case "constant": stack[++top] = code[at].value; break;
        case "load": stack[++top] = x; break;
        case "+": top--; stack[top] += stack[top + 1]; break;
        case "-": top--; stack[top] -= stack[top + 1]; break;
        case "*": top--; stack[top] = stack[top] * stack[top + 1] | 0; break;
        case "%": top--; stack[top] %= stack[top + 1] || 7; break;
        default: top--; stack[top] ^= stack[top + 1];
        }
    }
    return stack[0];
}

function formula(depth, n) {
    if (!depth) return n % 3 ? String(n % 1000) : "x";
    return "(" + formula(depth - 1, n * 7 + 1) + " " + "+-*%^".charAt(n % 5) + " " + formula(depth - 1, n * 5 + 2) + ")";
}

var hash = 0;
for (var n = 0; n < 12; n++) {
    var code = compile(formula(5, n));
    for (var x = 0; x < 20; x++) hash = (hash << 5 | hash >>> 27) ^ execute(code, x);
}
hash;
