# Two replicas on CPUs. Set `image`, and give them their keys and tasks first:
#   kubectl create secret generic scorer-keys --from-file=keys
#   kubectl create configmap scorer-tasks --from-file=router.toml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: scorer
spec:
  replicas: 2
  progressDeadlineSeconds: 2100  # Longer than the start-up probe allows.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: scorer}
  template:
    metadata:
      labels: {app: scorer}
    spec:
      enableServiceLinks: false  # Or Kubernetes would set SCORER_PORT, which is one of our flags.
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 90  # The pause before SIGTERM, the drain, and 20 s to close.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: scorer}
      containers:
        - name: scorer
          image: scorer:cpu
          args:
            - serve
            - --model=HuggingFaceTB/SmolLM2-360M-Instruct
            - --revision=main  # Put a commit here, or a new pod may get weights that refuse your fits.
            - --api-key-file=/etc/scorer/secret/keys
            - --task=router=/etc/scorer/tasks/router.toml
            - --drain-timeout=60
          env:
            # Or it would start a thread for each of the node's cores.
            - {name: OMP_NUM_THREADS, value: "2"}
          ports:
            - {name: http, containerPort: 8000}
          resources:  # For a GPU, take the gpu image and add `nvidia.com/gpu: 1` to the limits.
            requests: {cpu: "2", memory: 8Gi}
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          # The port is closed until the model has loaded, and a first start downloads it.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 360
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          # A dead engine ends the process by itself. This is for one that stays stalled.
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 18
          # SIGTERM closes the port at once, so wait until no new request is sent here.
          lifecycle:
            preStop:
              exec: {command: [sleep, "10"]}
          volumeMounts:
            - {name: models, mountPath: /models}
            - {name: keys, mountPath: /etc/scorer/secret, readOnly: true}
            - {name: tasks, mountPath: /etc/scorer/tasks, readOnly: true}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - {name: models, emptyDir: {}}  # With a persistent volume, new pods download nothing.
        - {name: keys, secret: {secretName: scorer-keys}}
        - {name: tasks, configMap: {name: scorer-tasks}}
        - {name: shared-memory, emptyDir: {medium: Memory, sizeLimit: 1Gi}}
---
apiVersion: v1
kind: Service
metadata:
  name: scorer
spec:
  selector: {app: scorer}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: scorer
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: scorer}
