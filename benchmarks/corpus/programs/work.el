;;; Emacs starts from a dump that holds addresses of its C functions.  -*- lexical-binding: t -*-
(defvar judging (equal (pop command-line-args-left) "judge"))
(defun tree (depth) (and (> depth 0) (list (tree (1- depth)) (format "node %d" depth) (tree (1- depth)))))
(defun endless (n) (1+ (endless n)))

(print (md5 (prin1-to-string (tree (if judging 13 12)))))
(print (condition-case problem (unwind-protect (car 1) (garbage-collect)) (error problem)))
(with-temp-buffer
  (insert-file-contents load-file-name)
  (emacs-lisp-mode)
  (font-lock-ensure)
  (print (how-many "(\\(def\\w+\\)")))
(let ((table (make-hash-table :test 'equal)))
  (dotimes (i 5000) (puthash (number-to-string (% i 77)) i table))
  (print (hash-table-count table)))
(when judging
  (print (condition-case problem (endless 0) (error (car problem))))
  (print (funcall (byte-compile (lambda (n) (catch 'out (dotimes (i n) (when (> i 9) (throw 'out (expt 3 (* 9 i)))))))) 99))
  (print (thread-join (make-thread (lambda () (garbage-collect) (length (tree 9))))))
  (print (list (shell-command-to-string "echo piped") (encode-coding-string "\u00e9" 'utf-16)))
  (mapbacktrace (lambda (_ function _ _) (when (symbolp function) (print function)))))
