! The same under MPI: each rank simulates a flow of its own, and all of them train one policy.
program train_mpi
  use, intrinsic :: iso_fortran_env, only: real64
  use mpi_f08
  use flow
  use study
  use trimtab
  implicit none
  type(trimtab_agent) :: agent
  complex(real64) :: q(points)
  real(real64) :: u(actuators), total
  character(4096) :: config
  integer :: rank, ranks, episodes, done, counted, t, provided

  ! Trimtab runs threads of its own, and none of them calls MPI.
  call MPI_Init_thread(MPI_THREAD_FUNNELED, provided)
  if (provided < MPI_THREAD_FUNNELED) error stop "this MPI does not allow threads"
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  call read_command_line(config, episodes)
  call seed_disturbances(1 + rank)
  call agent%create(config, comm=MPI_COMM_WORLD)

  total = 0
  counted = 0
  do done = 0, episodes - 1, ranks
    call disturb(q)
    do t = 1, periods
      call agent%act(q, u)
      call advance(q, u)
      call agent%observe(q, reward_for(q, u), truncated=(t == periods))
      call agent%update()                               ! collective, unlike act and observe
      total = total + cost(q, u)
    end do
    counted = counted + periods
    if (rank == 0 .and. (done + ranks) / 20 > done / 20) then
      print "(a, i5, a, f9.3)", "episode", done + ranks, "  mean cost", total / counted
      total = 0
      counted = 0
    end if
  end do

  call agent%save("agent.tt", store=.false.)
  if (rank == 0) call evaluate(agent)
  call agent%destroy()
  call MPI_Finalize()
end program
