// Floating point in small objects: rays among mirrored spheres, and a blur of the picture.
function Vector(x, y, z) { this.x = x; this.y = y; this.z = z; }
Vector.prototype = {
    plus: function (other, times) { return new Vector(this.x + other.x * times, this.y + other.y * times, this.z + other.z * times); },
    dot: function (other) { return this.x * other.x + this.y * other.y + this.z * other.z; },
    unit: function () { return origin.plus(this, 1 / Math.sqrt(this.dot(this))); }
};
var origin = new Vector(0, 0, 0), light = new Vector(1, 2, -1).unit(), spheres = [];
for (var i = 0; i < 4; i++) spheres.push({centre: new Vector(i * 2 - 3, i % 2 * 2 - 1, 6 + i % 3), radius: 1.4});

function trace(from, direction, depth) {
    var nearest = null, distance = Infinity;
    for (var i = 0; i < spheres.length; i++) {
        var offset = spheres[i].centre.plus(from, -1), along = offset.dot(direction);
        var inside = spheres[i].radius * spheres[i].radius - offset.dot(offset) + along * along;
        if (inside < 0) continue;
        var hit = along - Math.sqrt(inside);
        if (hit > 1e-6 && hit < distance) { distance = hit; nearest = spheres[i]; }
    }
    if (!nearest) return Math.abs(direction.y) / 2;
    var point = from.plus(direction, distance), normal = point.plus(nearest.centre, -1).unit();
    var mirrored = depth ? trace(point, direction.plus(normal, -2 * direction.dot(normal)), depth - 1) : 0;
    return Math.max(0, normal.dot(light)) * 0.7 + mirrored * 0.3;
}

var side = 24, picture = new Uint8Array(side * side), sum = 0;
for (var y = 0; y < side; y++)
    for (var x = 0; x < side; x++) picture[y * side + x] = 255 * trace(origin, new Vector(x / side - 0.5, y / side - 0.5, 0.8).unit(), 2);
for (var pass = 0; pass < 6; pass++)
    for (i = side; i < picture.length - side; i++) sum += picture[i] = picture[i - side] + picture[i - 1] + picture[i + 1] + picture[i + side] >> 2;
sum;
