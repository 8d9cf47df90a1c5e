;; The C kernel collects and does arithmetic. Judging adds guardians, engines, callbacks and faults.
(define judging (equal? (command-line-arguments) '("judge")))
(define (show . values) (write values) (newline))
(define (tree depth) (if (zero? depth) '() (vector (tree (- depth 1)) (number->string depth) (tree (- depth 1)))))
(define (size node) (if (null? node) 1 (+ (size (vector-ref node 0)) (size (vector-ref node 2)))))
(define (failure work) (guard (problem [#t (display-condition problem) (newline)]) (work)))

(show (map (lambda (round) (size (tree (if judging 16 15)))) (iota 8)) (modulo (expt 7 20000) 1000003))
(failure (lambda () (dynamic-wind void (lambda () (call/cc car)) (lambda () (show 'unwound)))))
(when judging
  (let ([guardian (make-guardian)])
    (guardian (list 'dropped))
    (collect (collect-maximum-generation))
    (show (guardian)))
  (show (let deep ([n 1000000]) (if (zero? n) 0 (+ 1 (deep (- n 1))))))
  (show ((make-engine (lambda () (let spin () (spin)))) 1000 list (lambda (rest) 'expired)))
  (failure (lambda () (foreign-ref 'int 8 0)))
  (load-shared-object "libc.so.6")
  (let ([bytes (string->utf8 "corpus")]
        [compare (foreign-callable (lambda (a b) (- (foreign-ref 'integer-8 a 0) (foreign-ref 'integer-8 b 0))) (uptr uptr) int)])
    (lock-object bytes)
    (lock-object compare)
    ((foreign-procedure "qsort" (u8* size_t size_t uptr) void) bytes 6 1 (foreign-callable-entry-point compare))
    (show (utf8->string bytes))))
