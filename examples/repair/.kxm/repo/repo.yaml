schema: kxm.repository.v1
projectId: prj_repair_example
repositoryId: control
