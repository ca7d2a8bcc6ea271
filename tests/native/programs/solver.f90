! Each pair of ranks is one simulation: with an agent of its own, then with one agent for all
! pairs, and then as a client of the server in "run".
program solver
  use mpi_f08
  use checks
  use trimtab
  implicit none
  type(trimtab_agent) :: agent
  type(MPI_Comm) :: pair
  integer :: rank, action, wrong(2)
  logical :: leads

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_split(MPI_COMM_WORLD, rank / 2, rank, pair)
  leads = mod(rank, 2) == 0

  call agent%create("missing.yaml", solver_comm=pair, stat=stat, errmsg=message)
  call refused(trimtab_config_error, "no such config file")
  call agent%create("agent.yaml", "run: {steps: 10}", solver_comm=pair)
  call play()
  call check(agent%steps() == 10, "a simulation's steps count once")

  call agent%create("agent.yaml", "run: {steps: 20, out: logs, checkpoint_every: 100}", &
    MPI_COMM_WORLD, solver_comm=pair)
  call play()
  call check(agent%steps() == 20, "the simulations' steps add up")
  call agent%save("both.tt")
  call agent%load("both.tt", "run: null", MPI_COMM_WORLD, solver_comm=pair)
  call check(agent%done() .eqv. .false., "a run with no steps is never done")

  call agent%connect("run", solver_comm=pair)
  call play()
  call MPI_Finalize()
  call agent%destroy()

contains

  subroutine play()
    integer :: t, both(2)
    if (leads) then
      call agent%act(0, action, stat=stat, errmsg=message)
    else
      call agent%abandon(stat=stat, errmsg=message)
    end if
    call refused(trimtab_contract_error, "rank 0 is in act while rank 1 is in abandon")
    call agent%act(merge(-1, 0, leads), action, stat=stat, errmsg=message)
    call refused(trimtab_contract_error, "got -1")
    if (leads) then
      call agent%predict(0, action, stat=stat, errmsg=message)
    else
      call agent%predict(0, wrong, stat=stat, errmsg=message)
    end if
    call refused(trimtab_contract_error, "to write the result to")
    t = 0
    do while (.not. agent%done())
      call agent%act(merge(mod(t, 5), 0, leads), action, stat=stat)
      if (stat == trimtab_finished) exit
      call MPI_Allgather(action, 1, MPI_INTEGER, both, 1, MPI_INTEGER, pair)
      call check(stat == trimtab_ok .and. both(1) == both(2), "the ranks get one action")
      call agent%observe(merge(mod(t, 5) + 1, 0, leads), merge(1.0, 9.0, leads), mod(t, 5) == 4)
      call agent%update()
      t = t + 1
    end do
  end subroutine

end program
