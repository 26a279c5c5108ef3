# One flumen job as four shards of a Kubernetes indexed Job. This manifest has not run on a cluster.
#
# It needs an image with flumen on its PATH, a Secret `api` with the key `token`, and a ReadWriteMany volume
# claim `flumen-data` that holds ids.ndjson and supports file locks.
apiVersion: v1
kind: ConfigMap
metadata:
  name: flumen-users
data:
  users.toml: |
    [connections.api]
    base_url = "https://api.example.com"
    auth = { type = "bearer", token = "{{ env.API_TOKEN }}" }
    rate = 200 # for all shards together

    [input]
    path = "/data/ids.ndjson"

    [[step]]
    mode = "enrich"
    url = "/users/{{ row.id }}"
    on_error = "reject"

    # Each shard adds its own number to these names: users.0-of-4.parquet.
    [output]
    path = "/data/users.parquet"

    [rejects]
    path = "/data/users.rejects.ndjson"

    [state]
    path = "/data/users.state"
---
apiVersion: batch/v1
kind: Job
metadata:
  name: flumen-users
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimitPerIndex: 5
  # A new pod continues from its shard's checkpoint, once the old one has let go of the lock.
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{ type: DisruptionTarget }]
      # Exit 2 is a bad job file, which no retry mends.
      - action: FailJob
        onExitCodes: { operator: In, values: [2] }
  template:
    spec:
      restartPolicy: Never
      # After SIGTERM, flumen waits up to 60 seconds for the writes in flight.
      terminationGracePeriodSeconds: 75
      containers:
        - name: flumen
          image: registry.example.com/flumen
          command: [flumen, run, /job/users.toml, --shard, $(SHARD)/4]
          env:
            - name: SHARD
              valueFrom:
                fieldRef: { fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']" }
            - name: API_TOKEN
              valueFrom:
                secretKeyRef: { name: api, key: token }
          resources:
            requests: { cpu: "1", memory: 512Mi }
          volumeMounts:
            - { name: job, mountPath: /job, readOnly: true }
            - { name: data, mountPath: /data }
      volumes:
        - name: job
          configMap: { name: flumen-users }
        - name: data
          persistentVolumeClaim: { claimName: flumen-data }
