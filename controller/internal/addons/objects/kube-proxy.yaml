apiVersion: v1
kind: ServiceAccount
metadata:
  name: kube-proxy
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: imgbuild:kube-proxy
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:node-proxier
subjects:
  - kind: ServiceAccount
    name: kube-proxy
    namespace: kube-system
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kube-proxy
  namespace: kube-system
  labels:
    k8s-app: kube-proxy
spec:
  selector:
    matchLabels:
      k8s-app: kube-proxy
  updateStrategy:
    rollingUpdate:
      maxUnavailable: {{json .MaxUnavailable}}
  template:
    metadata:
      labels:
        k8s-app: kube-proxy
    spec:
      serviceAccountName: kube-proxy
      priorityClassName: system-node-critical
      hostNetwork: true
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: kube-proxy
          image: {{json .Repository "/kube-proxy:node"}}
          imagePullPolicy: Never
          command:
            - /usr/local/bin/kube-proxy
            - --proxy-mode=nftables
            - --hostname-override=$(NODE_NAME)
            - {{json "--cluster-cidr=" .PodSubnet}}
            - --nodeport-addresses=primary
            # Zero leaves the kernel's settings alone, so the pod need not be privileged.
            - --conntrack-max-per-core=0
            - --conntrack-tcp-timeout-established=0
            - --conntrack-tcp-timeout-close-wait=0
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            # The endpoint, because the kubernetes Service needs a working node.
            - name: KUBERNETES_SERVICE_HOST
              value: {{json .APIHost}}
            - name: KUBERNETES_SERVICE_PORT
              value: {{json .APIPort}}
            - name: PATH
              value: /usr/sbin:/usr/bin:/usr/local/bin
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [NET_ADMIN]
          volumeMounts:
            - name: resolver
              mountPath: /etc/resolv.conf
              readOnly: true
      volumes:
        # The endpoint may be a name that only the host's own resolver knows, as with mDNS.
        - name: resolver
          hostPath:
            path: /run/systemd/resolve/stub-resolv.conf
            type: File
