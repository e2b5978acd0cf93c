"""The dispatcher for fleets: Temporal decides which worker executes which run.

An activation is one stretch of a run on a worker, from waking to suspending or ending. On Temporal
it is a short workflow with one activity, which claims the run, executes it and sends heartbeats. A
waiting run has nothing open there, a step costs no call, and only ids are sent.
"""
