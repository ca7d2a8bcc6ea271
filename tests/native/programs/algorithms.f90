! Trains an agent for each config on the command line, all at the same time.
program algorithms
  use checks
  use trimtab
  implicit none
  type(trimtab_agent), allocatable :: agents(:)
  type(trimtab_array) :: hybrid(2)
  real, target :: action, parameter(1)     ! a real can hold a discrete choice too
  character(100) :: config
  integer :: k, t

  hybrid = [trimtab_named("0", action), trimtab_named("1/1", parameter)]
  allocate (agents(command_argument_count()))
  do k = 1, size(agents)
    call get_command_argument(k, config)
    call agents(k)%create(config)
  end do
  do t = 0, 15
    do k = 1, size(agents)
      call get_command_argument(k, config)
      action = 9
      if (config == "pdqn.yaml") then
        call agents(k)%act(mod(t, 3), hybrid)
      else
        call agents(k)%act(mod(t, 3), action)
      end if
      call check(abs(action) <= 1, trim(config) // " acts")
      call agents(k)%observe(mod(t + 1, 3), action, terminated=(mod(t, 4) == 3))
    end do
  end do
  do k = 1, size(agents)
    print *, agents(k)%steps(), agents(k)%updates()
  end do
end program
