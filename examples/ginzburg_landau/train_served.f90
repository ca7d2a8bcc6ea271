! The same as one job of a fleet: `trimtab serve` learns, and any number of these come and go.
program train_served
  use, intrinsic :: iso_fortran_env, only: real64
  use flow
  use study
  use trimtab
  implicit none
  type(trimtab_agent) :: agent
  complex(real64) :: q(points)
  real(real64) :: u(actuators)
  character(4096) :: folder, word
  integer :: job, t, stat

  call get_command_argument(1, folder)
  call get_command_argument(2, word)
  read (word, *, iostat=stat) job
  if (stat /= 0) error stop "usage: PROGRAM FOLDER JOB, where each job has its own number from 1"
  call seed_disturbances(job)
  call agent%connect(folder)

  episodes: do
    call disturb(q)
    do t = 1, periods
      if (agent%done()) exit episodes
      call agent%act(q, u)
      call advance(q, u)
      call agent%observe(q, reward_for(q, u), truncated=(t == periods))
    end do
  end do episodes
end program
