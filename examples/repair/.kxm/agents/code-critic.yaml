schema: kxm.agent.v1
purpose: Checks that a plan repairs the cause.
role: reader
defaultRepositoryAccess: read
