# A shop in two parts. "web" takes an order, and "orders" stores it.
apiVersion: v1
kind: Namespace
metadata:
  name: shop
---
# This file goes into git. Change the token, and keep a real one out of a public repository.
apiVersion: v1
kind: Secret
metadata:
  name: orders
  namespace: shop
stringData:
  token: change-me
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: scripts
  namespace: shop
data:
  order: |
    #!/bin/sh
    printf 'Content-Type: text/plain\r\n\r\n'
    timeout 5 wget -q -O - "http://orders:8080/cgi-bin/store?$TOKEN"
  store: |
    #!/bin/sh
    printf 'Content-Type: text/plain\r\n\r\n'
    [ "$QUERY_STRING" = "$TOKEN" ] || exit
    date >>/data/orders && sync /data/orders
    echo "This is order $(wc -l </data/orders)."
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: orders
  namespace: shop
spec:
  serviceName: orders
  selector:
    matchLabels: {app: orders}
  template:
    metadata:
      labels: {app: orders}
    spec:
      terminationGracePeriodSeconds: 1
      securityContext: {runAsUser: 65534}
      containers:
        - name: orders
          image: busybox:1.37
          command: [httpd, -f, -p, "8080", -h, /www]
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            tcpSocket: {port: http}
          env:
            - name: TOKEN
              valueFrom:
                secretKeyRef: {name: orders, key: token}
          volumeMounts:
            - {name: scripts, mountPath: /www/cgi-bin/store, subPath: store}
            - {name: data, mountPath: /data}
      volumes:
        - name: scripts
          configMap: {name: scripts, defaultMode: 0555}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: orders
  namespace: shop
spec:
  selector: {app: orders}
  ports:
    - {port: 8080, targetPort: http}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: orders-only-from-web
  namespace: shop
spec:
  podSelector:
    matchLabels: {app: orders}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: web}
      ports:
        - port: http
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: shop
spec:
  replicas: 2
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      terminationGracePeriodSeconds: 1
      securityContext: {runAsUser: 65534}
      containers:
        - name: web
          image: busybox:1.37
          command: [httpd, -f, -p, "8080", -h, /www]
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            tcpSocket: {port: http}
          env:
            - name: TOKEN
              valueFrom:
                secretKeyRef: {name: orders, key: token}
          volumeMounts:
            - {name: scripts, mountPath: /www/cgi-bin/order, subPath: order}
      volumes:
        - name: scripts
          configMap: {name: scripts, defaultMode: 0555}
---
apiVersion: v1
kind: Service
metadata:
  name: web
  namespace: shop
spec:
  selector: {app: web}
  ports:
    - {port: 8080, targetPort: http}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: web
  namespace: shop
spec:
  rules:
    - http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: web
                port: {number: 8080}
