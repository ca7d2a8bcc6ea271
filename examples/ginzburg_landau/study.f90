! What the programs share: the command line, and the verdict on a trained agent.
module study
  use, intrinsic :: iso_fortran_env, only: real64
  use flow
  use trimtab
  implicit none
  private
  public :: read_command_line, reward_for, evaluate

contains

  ! PROGRAM [CONFIG [EPISODES]]
  subroutine read_command_line(config, episodes)
    character(*), intent(out) :: config
    integer, intent(out) :: episodes
    character(32) :: word
    integer :: stat
    config = "agent.yaml"
    episodes = 400
    if (command_argument_count() >= 1) call get_command_argument(1, config)
    if (command_argument_count() >= 2) then
      call get_command_argument(2, word)
      read (word, *, iostat=stat) episodes
      if (stat /= 0) error stop "usage: PROGRAM [CONFIG [EPISODES]]"
    end if
  end subroutine

  ! The logarithm keeps a calm flow worth improving, when a wild one costs a hundred times more.
  pure real(real64) function reward_for(q, u)
    complex(real64), intent(in) :: q(points)
    real(real64), intent(in) :: u(actuators)
    reward_for = -log(1 + cost(q, u))
  end function

  ! Prints the mean cost without and with control, on disturbances that training never saw, and
  ! writes the first of them to uncontrolled.dat and controlled.dat.
  subroutine evaluate(agent)
    type(trimtab_agent), intent(in) :: agent
    real(real64) :: before, after
    before = mean_cost("uncontrolled.dat")
    after = mean_cost("controlled.dat", agent)
    print "(a, f9.3)", "uncontrolled cost", before, "controlled cost  ", after, &
      "ratio            ", after / before
  end subroutine

  real(real64) function mean_cost(file, agent)
    character(*), intent(in) :: file
    type(trimtab_agent), intent(in), optional :: agent
    integer, parameter :: cases = 32, held_out_seed = 0
    complex(real64) :: q(points, cases)
    real(real64) :: u(actuators, cases)
    integer :: unit, t, k

    call seed_disturbances(held_out_seed)
    do k = 1, cases
      call disturb(q(:, k))
    end do
    open (newunit=unit, file=file, action="write", status="replace")
    write (unit, "(a, *(f8.2))") "# t, cost, Re q at x =", x
    u = 0
    mean_cost = 0
    do t = 1, periods
      if (present(agent)) call agent%predict(q, u)      ! all cases at once: streams come last
      do k = 1, cases
        call advance(q(:, k), u(:, k))
        mean_cost = mean_cost + cost(q(:, k), u(:, k)) / (cases * periods)
      end do
      write (unit, "(*(es14.5e3))") t * period, cost(q(:, 1), u(:, 1)), real(q(:, 1))
    end do
    close (unit)
  end function

end module
