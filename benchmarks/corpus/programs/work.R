# Garbage, conditions and statistics. Judging adds restarts, finalizers, an interrupt and runaway recursion.
judging <- commandArgs(TRUE) == "judge"
set.seed(1 + judging)
tree <- function(depth) if (depth == 0) NULL else list(tree(depth - 1), paste("node", depth), tree(depth - 1))
fail_at <- function(depth) if (depth == 0) stop("bottom") else lapply(depth - 1, fail_at)
endless <- function(n) endless(n + 1) + 1

print(length(unlist(tree(13))))
points <- data.frame(x = rnorm(2000), group = sample(letters[1:4], 2000, TRUE))
points$y <- 2 * points$x + runif(2000)
print(coef(lm(y ~ x + group, points)))
tryCatch(withCallingHandlers(fail_at(2), error = function(e) print(sapply(sys.calls(), function(call) deparse(call)[1]))),
         error = conditionMessage, finally = print("finally"))
if (judging) {
  print(withRestarts(invokeRestart("skip", 3), skip = function(n) n * 2))
  invisible(reg.finalizer(new.env(), function(e) print("finalized")))
  invisible(gc())
  print(tryCatch(endless(0), error = function(e) "too deep"))
  print(tryCatch({ tools::pskill(Sys.getpid(), tools::SIGINT); repeat {} }, interrupt = function(e) "interrupted"))
  print(aggregate(y ~ group, points, median))
  print(optim(c(1, 1), function(p) sum((p - c(3, 4))^2))$par)
  print(unserialize(serialize(gsub("(a)(.)", "\\2\\1", month.name), NULL)))
  print(unserialize(serialize(compiler::cmpfun(function(n) { for (i in 1:9) n <- n * i; n }), NULL))(2))
  print(round(Mod(fft(1:12)), 3))
}
