"""Jobs that start one by one become one communicator, and add up the numbers below a million together.

mpirun -n 2 python3 rolling_start.py ocean 8      # in each of 8 jobs, with RDV_URI set; mpirun is optional
"""

import sys

import rdv

LIMIT = 1_000_000

if len(sys.argv) != 3:
    sys.exit("usage: rolling_start.py GROUP JOBS")

comm = rdv.join(sys.argv[1], jobs=int(sys.argv[2]))
total = comm.allreduce(sum(range(comm.rank, LIMIT, comm.size)))
if comm.rank == 0:
    print(f"{comm.size} ranks found the sum {total}")
sys.exit(0 if total == LIMIT * (LIMIT - 1) // 2 else 1)
