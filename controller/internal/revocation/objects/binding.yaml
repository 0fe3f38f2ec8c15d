apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: imgbuild-revoked-nodes
spec:
  policyName: imgbuild-revoked-nodes
  validationActions: [Deny]
