// Classes with accessors, events, errors, dates, templates and a cache.
function Emitter() { this.listeners = {}; }
Emitter.prototype.on = function (name, listener) { (this.listeners[name] = this.listeners[name] || []).push(listener); };
Emitter.prototype.emit = function (name) {
    var rest = Array.prototype.slice.call(arguments, 1), listeners = this.listeners[name] || [];
    for (var i = 0; i < listeners.length; i++) listeners[i].apply(this, rest);
};

function Cart(owner) { Emitter.call(this); this.owner = owner; this.lines = []; }
Cart.prototype = Object.create(Emitter.prototype, {
    total: {get: function () { return this.lines.reduce(function (sum, line) { return sum + line.price * line.count; }, 0); }}
});
Cart.prototype.add = function (line) {
    if (line.count <= 0) throw new RangeError("no " + line.title);
    this.lines.push(line);
    this.emit("added", line);
};

function fill(template, values) {
    return template.replace(/\{(\w+)\}/g, function (all, key) { return values[key]; });
}

var stock = {}, recent = [], refused = 0, length = 0;
for (var order = 0; order < 1500; order++) {
    var cart = new Cart("customer " + order % 97);
    cart.on("added", function (line) { stock[line.title] = (stock[line.title] || 0) - line.count; });
    for (var item = 0; item < 12; item++) {
        try {
            cart.add({title: "item" + (order * 13 + item * 7) % 301, price: item * 1.25, count: (order + item) % 29});
        } catch (error) {
            if (error instanceof RangeError) refused++;
        }
    }
    var day = new Date(Date.UTC(2020, 0, 1 + order)).toISOString().substring(0, 10);
    length += fill("{owner} owes {total} by {day}", {owner: cart.owner.toUpperCase(), total: cart.total, day: day}).length;
    var at = recent.indexOf(cart.owner);
    if (at >= 0) recent.splice(at, 1);
    if (recent.unshift(cart.owner) > 20) recent.pop();
    if (order % 50 === 0) for (var title in stock) if (stock[title] < -200) delete stock[title];
}
[refused, length, Object.keys(stock).length].join();
