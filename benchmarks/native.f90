! The Fortran half of native.py. For each count on standard input, it takes that many steps, and
! prints the microseconds per `act`.
program native
  use, intrinsic :: iso_fortran_env, only: input_unit, int64, output_unit, real64
  use trimtab
  implicit none
  type(trimtab_agent) :: agent
  real(real64) :: w(8, 0:999), action(2)
  integer(int64) :: start, finish, rate, ticks, step
  integer :: count, i, stat

  call agent%create("agent.yaml")
  call random_number(w)
  step = 0
  do
    read (input_unit, *, iostat=stat) count
    if (stat /= 0) exit
    ticks = 0
    do i = 1, count
      call system_clock(start, rate)
      call agent%act(w(:, mod(step, 1000_int64)), action)
      call system_clock(finish)
      ticks = ticks + finish - start
      step = step + 1
      call agent%observe(w(:, mod(step, 1000_int64)), 1.0_real64, &
        truncated=(mod(step, 1000_int64) == 0))
    end do
    print *, 1e6_real64 * ticks / rate / count
    flush (output_unit)
  end do
end program
