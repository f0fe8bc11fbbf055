schema: kxm.agent.v1
purpose: Repairs the code without changing the tests.
role: writer
defaultRepositoryAccess: write
