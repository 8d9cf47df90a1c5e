! OpenMP loops and formatted text. Judging adds tasks, ordered loops, internal files and, last, an error with a backtrace.
program work
  implicit none
  character(40) :: role, text
  integer :: i, round, total, status
  real(8) :: matrix(60, 60)

  call get_command_argument(1, role)
  total = 0
  do round = 1, 50
    !$omp parallel do reduction(+:total) schedule(dynamic, 7) private(text)
    do i = 1, 200
      write (text, '(i0, f9.3)') i * round, i / 7.0
      total = total + len_trim(text)
    end do
  end do
  matrix = reshape([(mod(i, 11), i = 1, 3600)], [60, 60])
  print *, total, sum(matmul(matrix, matrix))
  if (role /= 'judge') stop

  !$omp parallel
  !$omp single
  total = fibonacci(18)
  !$omp end single
  !$omp do ordered schedule(guided)
  do i = 1, 4
    !$omp ordered
    print '(i5, es12.4, z8, *(f5.1))', total, exp(real(i)), i * 4099, cshift(matrix(i, :4), i)
    !$omp end ordered
  end do
  !$omp end parallel
  read (role, *, iostat=status, iomsg=text) i
  print *, status, text, maxloc(matrix), pack(matrix(1, :9), matrix(1, :9) > 5)
  flush (6)
  read (role, *) i
contains
  recursive integer function fibonacci(n) result(value)
    integer, value :: n
    integer :: a, b
    value = n
    if (n < 2) return
    !$omp task shared(a)
    a = fibonacci(n - 1)
    !$omp end task
    b = fibonacci(n - 2)
    !$omp taskwait
    value = a + b
  end function
end program
