// Calls, objects, arrays, strings, patterns and JSON: the same features as judge.js, in other programs.
function ackermann(m, n) { return m === 0 ? n + 1 : ackermann(m - 1, n === 0 ? 1 : ackermann(m, n - 1)); }

function Queue() { this.items = []; this.head = 0; }
Queue.prototype.put = function (item) { this.items.push(item); };
Queue.prototype.take = function () { return this.items[this.head++]; };

function flood(side) {
    var seen = {}, queue = new Queue(), cell, far = 0;
    queue.put({x: 0, y: 0, steps: 0});
    while ((cell = queue.take())) {
        var key = cell.x + ":" + cell.y;
        if (seen[key] || cell.x >= side || cell.y >= side) continue;
        seen[key] = true;
        far = Math.max(far, cell.steps);
        queue.put({x: cell.x + 1, y: cell.y, steps: cell.steps + 1});
        queue.put({x: cell.x, y: cell.y + 1, steps: cell.steps + 1});
    }
    return far;
}

function primes(limit) {
    var marks = [], found = [];
    for (var i = 0; i < limit; i++) marks[i] = false;
    for (i = 2; i < limit; i++) {
        if (marks[i]) continue;
        found.push(i);
        for (var j = i * 2; j < limit; j += i) marks[j] = true;
    }
    return found;
}

var total = 0;
for (var round = 0; round < 6; round++) {
    total += ackermann(2, 150 + round) + flood(60);
    var numbers = primes(20000).map(function (p) { return (p * 7919) % 1009 / 4; });
    numbers.sort(function (a, b) { return b - a; });
    var text = JSON.stringify(numbers.slice(0, 500).map(function (n, i) { return {id: "n" + i, value: n}; }));
    total += JSON.parse(text).length + text.replace(/\d+/g, function (digits) { return digits.length; }).length;
    for (var k = 0; k < text.length; k++) total = (total * 31 + text.charCodeAt(k)) & 0xffffff;
}
total;
