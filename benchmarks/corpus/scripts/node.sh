/usr/bin/node -p "globalThis.print = console.log; $(cat "$PROJECT/benchmarks/contexts/$1.js")"
/usr/bin/node -e '
const text = JSON.stringify(Array.from({length: 2e5}, (_, i) => ({i, text: i.toString(36).replace(/a(.)/g, "$1")})));
console.log(require("crypto").createHash("sha256").update(require("zlib").gzipSync(text)).digest("hex"));
try { (function deep() { deep(); })(); } catch (error) { console.log(error.name); }
setTimeout(async () => console.log(await Promise.resolve(3n ** 200n % 1000003n)), 1);'
