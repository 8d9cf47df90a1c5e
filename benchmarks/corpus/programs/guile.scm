;; Garbage, exceptions and prompts. Judging adds the compiler, full continuations, threads, signals and stack overflow.
(use-modules (ice-9 control) (ice-9 threads) (srfi srfi-1) (system base compile) (system vm vm))
(define judging (equal? (cadr (command-line)) "judge"))
(define (show . values) (write values) (newline))
(define (tree depth) (if (zero? depth) '() (list (tree (- depth 1)) (number->string depth) (tree (- depth 1)))))
(define (size node) (if (null? node) 1 (+ (size (first node)) (size (third node)))))

(show (map (lambda (round) (size (tree (if judging 13 12)))) (iota 5)))
(show (count (lambda (i) (catch 'odd (lambda () (when (odd? i) (throw 'odd i)) #f) (const #t))) (iota 5000)))
(show (fold + 0 (map (lambda (i) (reset (+ 1 (shift k (k (k i)))))) (iota 5000))))
(when judging
  (show ((compile '(lambda (n) (let loop ((i 0) (sum 0)) (if (< i n) (loop (+ i 1) (+ sum (* i i))) sum)))) 3000000))
  (let ((turns 0) (again #f))
    (sort '(2 1) (lambda (a b) (call/cc (lambda (k) (set! again k))) (< a b)))
    (set! turns (+ turns 1))
    (if (< turns 100) (again #f) (show turns)))
  (show (par-map (lambda (depth) (size (tree depth))) '(11 12 13)) (modulo (expt 7 5000) 1000003))
  (show (let/ec leave
          (call-with-stack-overflow-handler 10000 (lambda () (let endless () (+ 1 (endless)))) (lambda () (leave 'deep)))))
  (show (catch 'signal
          (lambda () (sigaction SIGUSR1 (lambda (_) (throw 'signal))) (kill (getpid) SIGUSR1) (let spin () (spin)))
          list))
  (catch #t
    (lambda () (vector-ref (vector) 1))
    (lambda (key . _) (show key))
    (lambda _ (let ((stack (make-stack #t)))
                (show (map (lambda (i) (frame-procedure-name (stack-ref stack i))) (iota (stack-length stack))))))))
