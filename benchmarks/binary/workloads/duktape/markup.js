// Text: light markup into HTML, addresses taken apart, and the lines that two versions share.
var words = "the *quick* fox `a<b` jumps [over](http://example.org/a%20b?q=1&r=two) lazy _dogs_ & cats".split(" ");
function page(version) {
    var lines = [];
    for (var i = 0; i < 70; i++) {
        var line = ["", "# ", "- ", "- ", "  "][i % 5];
        for (var j = 0; j < 6; j++) line += words[(i * j + (i % 9 ? i : version)) % words.length] + " ";
        lines.push(line);
    }
    return lines;
}

var ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}, links = [];
function render(line) {
    var tag = line.lastIndexOf("# ", 0) === 0 ? "h1" : /^- /.test(line) ? "li" : "p";
    var text = line.replace(/^[#-] /, "").trim().replace(/\[(.*?)\]\((.*?)\)/g, function (all, label, address) {
        var parts = /^(\w+):\/\/([^\/]+)([^?]*)\??(.*)$/.exec(address), query = {};
        parts[4].split("&").forEach(function (pair) { query[pair.split("=")[0]] = pair.split("=")[1]; });
        return label + "^" + links.push({host: parts[2], path: decodeURIComponent(parts[3]), query: query});
    });
    text = text.replace(/[<>&]/g, function (letter) { return ENTITIES[letter]; });
    return "<".concat(tag, ">", text.replace(/([*_`])(.+?)\1/g, "<em>$2</em>"), "</", tag, ">");
}

function shared(one, other) {
    var row = other.map(function () { return 0; }).concat(0);
    one.forEach(function (line) {
        var next = [0];
        for (var j = 0; j < other.length; j++) next.push(line === other[j] ? row[j] + 1 : Math.max(next[j], row[j + 1]));
        row = next;
    });
    return row.pop();
}

var before = page(1).map(render), after = page(2).map(render);
var headings = after.filter(function (line) { return line.indexOf("<h1>") >= 0; });
[shared(before, after), encodeURIComponent(headings.join("\n").toLowerCase()).length, JSON.stringify(links, null, 2).length].join();
