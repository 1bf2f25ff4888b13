! The Fortran module in a program that says `use mpi`. usage: integer_handles INDEX, in two jobs of two ranks.
program integer_handles
  use mpi
  use rdv
  implicit none
  character(8) :: text
  type(rdv_options) :: options
  integer :: job, status, code, inter, merged, grown, rank, local_rank, number

  call get_command_argument(1, text)
  read (text, *) job
  call MPI_Init(code)
  call MPI_Comm_rank(MPI_COMM_WORLD, local_rank, code)

  call rdv_comm_join('g', 0, MPI_COMM_WORLD, merged, status)
  if (status /= RDV_INVALID .or. index(rdv_last_error(), '`jobs` is 0') /= 1) error stop 'no error for 0 jobs'

  if (job == 0) call rdv_comm_accept('door', MPI_COMM_WORLD, inter, status)
  if (job == 1) call rdv_comm_connect('door    ', MPI_COMM_WORLD, inter, status)
  call expect_success()
  call MPI_Comm_disconnect(inter, code)

  options = rdv_options(index=10 - job, min_jobs=2, growable=1)
  call rdv_comm_join('g', 3, MPI_COMM_WORLD, merged, status, options)
  call expect_success()
  number = -1
  call rdv_comm_late_jobs('g', merged, number, status)
  if (number /= 0) error stop 'late jobs'
  call rdv_comm_grow('g', merged, grown, status)
  call expect_success()
  call MPI_Comm_rank(grown, rank, code)
  if (rank /= 2*(1 - job) + local_rank) error stop 'rank order'
  call rdv_comm_device(MPI_COMM_WORLD, number, status)
  if (number /= local_rank) error stop 'device'
  call rdv_comm_check('g', status)
  call expect_success()
  call rdv_comm_leave('other', status)
  if (status /= RDV_NOT_FOUND) error stop 'left a group that it was not in'
  call MPI_Finalize(code)

contains

  subroutine expect_success()
    if (status /= RDV_OK) error stop rdv_last_error()
  end subroutine

end program
