! One policy over all ranks, of which the first has no streams and the last makes the mistakes.
program ranks
  use mpi_f08
  use checks
  use trimtab
  implicit none
  type(trimtab_agent) :: agent
  type(MPI_Errhandler) :: handler
  integer, allocatable :: field(:, :, :)
  real, allocatable :: action(:), all_answers(:, :)
  real :: answer(2), first_answer(2)
  integer :: rank, count, t
  logical :: last

  call agent%create("agent.yaml", comm=MPI_COMM_WORLD, stat=stat, errmsg=message)
  call refused(trimtab_contract_error, "MPI is not running")
  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, count)
  last = rank == count - 1

  call agent%create("agent.yaml", comm=MPI_COMM_NULL, stat=stat, errmsg=message)
  call refused(trimtab_contract_error, "intracommunicator")
  call agent%create(merge("other.yaml", "agent.yaml", last), "order: fortran", MPI_COMM_WORLD, &
    stat=stat, errmsg=message)
  call refused(trimtab_config_error, "other.yaml: no such config file")
  call agent%create("agent.yaml", comm=MPI_COMM_WORLD, stat=stat, errmsg=message)
  call refused(trimtab_config_error, "Add `order: fortran`")
  call agent%create("agent.yaml", "order: fortran", MPI_COMM_WORLD%MPI_VAL)
  call MPI_Comm_get_errhandler(MPI_COMM_WORLD, handler)
  call check(handler == MPI_ERRORS_ARE_FATAL, "the solver's error handler is left alone")

  first_answer = opinion()
  allocate (field(3, 2, rank), action(rank), all_answers(2, count))
  field = 1
  do t = 1, 20
    if (last) then
      call agent%act(field(:2, :, :), action, stat=stat, errmsg=message)
      call refused(trimtab_contract_error, "expected shape (3, 2, ...)")
    end if
    call agent%act(field, action)
    field(1, 1, :) = mod(t + rank, 2)
    call agent%observe(field, spread(real(rank), 1, rank), truncated=(mod(t, 5) == 0))
    call agent%update()
  end do
  call check(agent%steps() == 20 * count * (count - 1) / 2, "steps count over all ranks")

  answer = opinion()
  call MPI_Allgather(answer, 2, MPI_REAL, all_answers, 2, MPI_REAL, MPI_COMM_WORLD)
  call check(any(answer /= first_answer), "every rank learns")
  call check(all(all_answers == spread(answer, 2, count)), "all ranks have the same weights")

  call agent%save("ranks.tt", metadata=merge("{]", "{}", last), stat=stat, errmsg=message)
  call refused(trimtab_contract_error, "expected JSON")
  call agent%save("ranks.tt")
  call agent%load("ranks.tt", comm=MPI_COMM_WORLD, overrides="run: null")
  call check(all(answer == opinion()), "a checkpoint brings the weights back")

  call MPI_Finalize()
  call agent%update(stat=stat, errmsg=message)
  call refused(trimtab_contract_error, "has ended")
  answer = opinion()
  call agent%destroy()

contains

  ! The action and the value for a field of ones.
  function opinion()
    integer, parameter :: ones(3, 2) = 1
    real :: opinion(2)
    call agent%predict(ones, opinion(1))
    call agent%value(ones, opinion(2))
  end function

end program
