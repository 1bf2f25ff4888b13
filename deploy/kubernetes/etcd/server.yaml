# Takes the place of ../server.yaml: three servers that share their state in etcd. Put in your etcd's address.
# Only the leader is ready, so the Service leads the jobs to it.
apiVersion: v1
kind: Service
metadata:
  name: rdv
spec:
  selector: {app: rdv-server}
  ports:
    - {name: rdv, port: 7000}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rdv-server
spec:
  replicas: 3
  # A rolling update would wait for ever for the standbys to become ready. For the same reason
  # `kubectl rollout status` does not end.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: rdv-server}
  template:
    metadata:
      labels: {app: rdv-server}
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      automountServiceAccountToken: false
      # Otherwise the Service "rdv" puts variables such as RDV_PORT into the pod.
      enableServiceLinks: false
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: rdv-server}
      containers:
        - name: server
          image: rdv # built from deploy/Containerfile; put your registry in front
          command:
            - rdv-server
            - --listen=:7000
            - --secret-file=/etc/rdv/uri
            - --report-uri=/var/lib/rdv/uri
            - --state=etcd://etcd:2379/rdv
          ports:
            - containerPort: 7000
          readinessProbe:
            grpc: {port: 7000}
            periodSeconds: 1
            failureThreshold: 2
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: uri, mountPath: /etc/rdv, readOnly: true}
            - {name: report, mountPath: /var/lib/rdv}
      volumes:
        - name: uri
          secret: {secretName: rdv, defaultMode: 0440}
        - name: report
          emptyDir: {}
