! The verdict on an agent that a server has trained. PROGRAM FOLDER
program judge
  use study
  use trimtab
  implicit none
  type(trimtab_agent) :: agent
  character(4096) :: folder

  call get_command_argument(1, folder)
  call agent%load(folder)
  call evaluate(agent)
end program
