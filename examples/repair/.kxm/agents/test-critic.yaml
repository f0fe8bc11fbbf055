schema: kxm.agent.v1
purpose: Checks that a plan does not change the tests.
role: reader
defaultRepositoryAccess: read
