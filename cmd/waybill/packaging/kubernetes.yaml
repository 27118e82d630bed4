# Waybill as the only way out for the pods of the namespace "agents".
# Agents use the Service's cluster IP, port 8080, as their proxy, and trust /ca.pem from there.
apiVersion: v1
kind: Namespace
metadata: {name: waybill}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: waybill, namespace: waybill}
data:
  policy.yaml: |
    listen: ":8080"
    metrics: {listen: ":9090"}
    clients:
      # The cluster's pod range. The network policy below narrows it to the agents.
      - {principal: agents, from: [10.244.0.0/16]}
    bindings:
      - {host: "*.docs.example", methods: [GET, HEAD]}
---
apiVersion: v1
kind: Service
metadata: {name: waybill, namespace: waybill}
spec:
  selector: {app: waybill}
  ports:
    - {name: proxy, port: 8080}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: waybill, namespace: waybill}
spec:
  serviceName: waybill
  # More replicas need one CA and one review store between them.
  replicas: 1
  selector:
    matchLabels: {app: waybill}
  template:
    metadata:
      labels: {app: waybill}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      # Remove this after the first start. A lost volume is then an error, and not a new CA and an empty log.
      initContainers:
        - name: init
          image: waybill
          imagePullPolicy: IfNotPresent
          args: [init]
          securityContext: &restricted
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: &mounts
            # With subPath, the file would never be updated.
            - {name: policy, mountPath: /etc/waybill, readOnly: true}
            - {name: state, mountPath: /var/lib/waybill}
            - {name: tmp, mountPath: /tmp}
      containers:
        - name: waybill
          image: waybill
          imagePullPolicy: IfNotPresent
          args: [serve, --watch, --json]
          ports:
            - {name: proxy, containerPort: 8080}
            - {name: metrics, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
          securityContext: *restricted
          volumeMounts: *mounts
      volumes:
        - name: policy
          configMap: {name: waybill}
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: agents-only, namespace: waybill}
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: agents}
      ports:
        - {port: 8080}
---
apiVersion: v1
kind: Namespace
metadata: {name: agents}
---
# The cluster's DNS is left out on purpose: it forwards any name, and so carries data out.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: waybill-only, namespace: agents}
spec:
  podSelector: {}
  policyTypes: [Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: waybill}
          podSelector:
            matchLabels: {app: waybill}
      ports:
        - {port: 8080}
