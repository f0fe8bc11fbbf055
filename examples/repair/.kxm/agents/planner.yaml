schema: kxm.agent.v1
purpose: Finds the cause of a failure and plans its repair.
role: reader
defaultRepositoryAccess: read
