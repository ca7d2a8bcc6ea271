! SAC on a solver's fields as they lie in memory. Saves what it stored, for the test to look at.
program fields
  use, intrinsic :: iso_fortran_env, only: real64
  use checks
  use trimtab
  implicit none

  call write_file("sac.yaml", "{algorithm: {name: sac, hidden: [16], batch_size: 2, " // &
    "learning_starts: 4, buffer_size: 32}, action: {shape: [6], low: -1, high: 1}, seed: 0}")
  call long_state()
  call padded_field()
  call complex_field()

contains

  subroutine long_state()
    type(trimtab_agent) :: agent
    real(real64), allocatable :: w2(:, :)
    real(real64) :: action(6), actions(6, 1), before(6), after(6)
    integer :: t
    allocate (w2(32768, 5))
    call random_number(w2)
    w2 = (w2 - 0.5_real64) / 100
    ! A second critic would add nothing but a gigabyte to fill.
    call agent%create("sac.yaml", &
      "{observation: {shape: [32768], dtype: float64}, algorithm: {hidden: [1024, 512], critics: 1}}")
    call agent%predict(w2(:, 1), before)
    do t = 1, 2
      call agent%act(w2(:, t), action)
      call agent%observe(w2(:, t + 1), sum(action))
    end do
    do t = 3, 4
      call agent%act(w2(:, t:t), actions)
      call agent%observe(w2(:, t + 1:t + 1), sum(actions, dim=1))
    end do
    call check(all(abs([action, actions]) <= 1), "actions keep their bounds")
    call check(agent%steps() == 4, "four steps are stored")
    call check(agent%updates() > 0, "the long state is learned from")
    call agent%predict(w2(:, 1), after)
    call check(any(after /= before), "learning moves the policy")
    call agent%destroy()
  end subroutine

  ! A square field inside its halo, and one of several variables.
  subroutine padded_field()
    integer, parameter :: n = 8
    type(trimtab_agent) :: agent
    real(real64) :: w(0:n + 1, 0:n + 1, 3, 7), action(6, 1)
    integer :: i, j, k, t
    w = huge(w)
    do concurrent (i = 1:n, j = 1:n, k = 1:2, t = 1:7)
      w(i, j, k, t) = i + 10 * j + 100 * k + 1000 * t
    end do
    call agent%create("sac.yaml", "{observation: {shape: [8, 8, 2], dtype: float64}, order: fortran}")
    do t = 1, 6
      call agent%act(w(1:n, 1:n, 1:2, t:t), action)
      call agent%observe(w(1:n, 1:n, 1:2, t + 1:t + 1), [1.0])
    end do
    call check(agent%updates() > 0, "the padded field is learned from")
    call agent%save("padded.tt")
  end subroutine

  ! Not square, and passed with one stride of two and one negative stride.
  subroutine complex_field()
    type(trimtab_agent) :: agent
    complex(real64) :: z(10, 3, 7), spoilt(5, 3)
    real :: action(6), short(5)
    integer :: i, j, t
    do concurrent (i = 1:10, j = 1:3, t = 1:7)
      z(i, j, t) = cmplx(i + 100 * t, j, real64)
    end do
    call agent%create("sac.yaml", "observation: {shape: [5, 3], dtype: complex128}", &
      stat=stat, errmsg=message)
    call refused(trimtab_config_error, "Add `order: fortran`")
    call agent%create("sac.yaml", "{observation: {shape: [5, 3], dtype: complex128}, order: fortran}")

    call agent%act(transpose(z(1:5, :, 1)), action, stat=stat, errmsg=message)
    call refused(trimtab_contract_error, "expected shape (5, 3, ...), got (3, 5)")
    spoilt = 0
    spoilt(4, 2) = huge(1.0_real64)
    call agent%act(spoilt, action, stat=stat, errmsg=message)
    call refused(trimtab_contract_error, "at (4, 2)")
    call agent%act(z(1:5, :, 1), short, stat=stat, errmsg=message)
    call refused(trimtab_contract_error, "action: expected an array of shape (6)")

    do t = 1, 6
      message = "untouched"
      call agent%act(z(1:9:2, 3:1:-1, t), action, stat=stat, errmsg=message)
      call check(stat == 0 .and. message == "untouched", "a correct call follows: " // trim(message))
      call agent%observe(z(1:9:2, 3:1:-1, t + 1), 1, terminated=.false., truncated=(t == 6))
    end do
    call check(agent%updates() > 0, "the complex field is learned from")
    call agent%save("complex.tt")
  end subroutine

end program
