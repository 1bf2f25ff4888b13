! Jobs that start one by one become one communicator, and add up the numbers to a million together.
!
!   mpifort PREFIX/include/rdv/rdv.f90 rolling_start.f90 -o rolling_start $(pkg-config --libs rdvclient)
!   mpirun -n 2 ./rolling_start ocean 8      # in each of 8 jobs, with RDV_URI set
program rolling_start
  use, intrinsic :: iso_fortran_env, only: error_unit, int64
  use mpi_f08
  use rdv
  implicit none
  integer(int64), parameter :: limit = 1000000
  character(256) :: group, text
  type(MPI_Comm) :: everyone
  integer :: jobs, status, rank, ranks
  integer(int64) :: number, own, total

  call get_command_argument(1, group)
  call get_command_argument(2, text)
  read (text, *, iostat=status) jobs
  if (status /= 0) then
    write (error_unit, '(a)') 'usage: rolling_start GROUP JOBS'
    stop 2
  end if
  call MPI_Init()

  call rdv_comm_join(group, jobs, MPI_COMM_WORLD, everyone, status)
  if (status /= RDV_OK) then
    write (error_unit, '(2a)') 'rolling_start: ', rdv_last_error()
    call MPI_Finalize()
    stop 1
  end if

  call MPI_Comm_rank(everyone, rank)
  call MPI_Comm_size(everyone, ranks)
  own = 0
  do number = rank + 1, limit, ranks
    own = own + number
  end do
  call MPI_Allreduce(own, total, 1, MPI_INTEGER8, MPI_SUM, everyone)
  if (rank == 0) print '(i0, a, i0)', ranks, ' ranks found the sum ', total

  call MPI_Comm_free(everyone)
  call MPI_Finalize()
  if (total /= limit*(limit + 1)/2) stop 1
end program
