use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

static DROPS: AtomicU64 = AtomicU64::new(0);
struct Guard(u64);
impl Drop for Guard {
    fn drop(&mut self) {
        DROPS.fetch_add(self.0, Ordering::Relaxed);
    }
}

#[inline(never)]
fn risky(step: u64, words: &mut BTreeMap<String, u64>) -> u64 {
    let _guard = Guard(step);
    *words.entry(format!("{:x}", step * step % 251)).or_default() += 1;
    match step % 41 {
        0 => panic!("often"),
        1 if step > 3000 => words["missing"],
        2 => words.len() as u64,
        rest => rest * 3,
    }
}

fn main() {
    std::panic::set_hook(Box::new(|_| {}));
    let limit = std::env::args().nth(1).map_or(2000, |word| word.parse().unwrap());
    let worker = std::thread::spawn(move || {
        let mut words = BTreeMap::new();
        let attempt = |step| std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| risky(step, &mut words)));
        (0..limit).map(attempt).map(|result| result.unwrap_or(7)).sum::<u64>()
    });
    println!("{} {}", worker.join().unwrap(), DROPS.load(Ordering::Relaxed));
}
