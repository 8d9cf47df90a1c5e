// What is timed. Nothing is trained on it.
function fib(n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }

function Tree(depth) {
    this.left = depth ? new Tree(depth - 1) : null;
    this.right = depth ? new Tree(depth - 1) : null;
}
Tree.prototype.size = function () { return this.left ? 1 + this.left.size() + this.right.size() : 1; };

var seed = 1;
function random() { return (seed = (seed * 16807) % 2147483647); }

function wordCounts(count) {
    var words = [], counts = {};
    for (var i = 0; i < count; i++) words.push("w" + (random() % 700).toString(36));
    words.join(" ").split(/\s+/).forEach(function (word) { counts[word] = (counts[word] || 0) + 1; });
    return Object.keys(counts).sort(function (a, b) { return counts[a] - counts[b] || (a < b ? -1 : 1); });
}

function multiply(size) {
    var a = [], sum = 0;
    for (var i = 0; i < size * size; i++) a[i] = random() % 10;
    for (i = 0; i < size; i++)
        for (var j = 0; j < size; j++)
            for (var k = 0; k < size; k++) sum += a[i * size + k] * a[k * size + j];
    return sum;
}

var total = 0;
for (var round = 0; round < 12; round++) {
    total += fib(23) + new Tree(12).size() + multiply(40);
    total += wordCounts(6000)[0].length + JSON.parse(JSON.stringify(new Tree(9))).left.left.hasOwnProperty("left");
}
total;
