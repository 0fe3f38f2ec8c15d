apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{json .StorageClass}}
  annotations:
    storageclass.kubernetes.io/is-default-class: {{json .IsDefaultClass}}
provisioner: {{json .Provisioner}}
reclaimPolicy: Delete
volumeBindingMode: WaitForFirstConsumer
allowedTopologies:
  - matchLabelExpressions:
      - key: {{json .VolumesLabel}}
        values: ["true"]
