! Learns to calm the flow. The solver owns the loop, and the agent sees its complex field as it is.
program train
  use, intrinsic :: iso_fortran_env, only: real64
  use flow
  use study
  use trimtab
  implicit none
  type(trimtab_agent) :: agent
  complex(real64) :: q(points)
  real(real64) :: u(actuators), total
  character(4096) :: config
  integer :: episodes, episode, t

  call read_command_line(config, episodes)
  call seed_disturbances(1)
  call agent%create(config)

  total = 0
  do episode = 1, episodes
    call disturb(q)
    do t = 1, periods
      call agent%act(q, u)
      call advance(q, u)
      call agent%observe(q, reward_for(q, u), truncated=(t == periods))
      total = total + cost(q, u)
    end do
    if (mod(episode, 20) == 0) then
      print "(a, i5, a, f9.3)", "episode", episode, "  mean cost", total / (20 * periods)
      total = 0
    end if
  end do

  call agent%save("agent.tt", store=.false.)
  call evaluate(agent)
end program
