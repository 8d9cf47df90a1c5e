"""Block order, function order and split points, as pure functions of sizes and counts."""
