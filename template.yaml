AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: billonce turns a usage table into Stripe payments, once per customer per month.

# `billonce setup` asks for what a first deploy needs. docs/stack.md explains each parameter.
Parameters:
  DatabaseHost: {Type: String, AllowedPattern: '[\w.-]+', Description: "Postgres 14 or later, with no transaction pooler in between"}
  DatabasePort: {Type: Number, Default: 5432, MinValue: 1, MaxValue: 65535}
  DatabaseName: {Type: String, MinLength: 1}
  DatabaseSslMode: {Type: String, Default: verify-full, AllowedValues: [verify-full, require, prefer, disable]}
  DatabaseUserSuffix: {Type: String, Default: "", AllowedPattern: '(\.[\w-]+)?', Description: "For Supabase's pooler, a dot and the project's reference"}
  DatabaseOwnerSecretArn: {Type: String, AllowedPattern: 'arn:\S+', Description: "JSON with username and password, or a postgresql:// URL"}
  StripeSecretArn: {Type: String, AllowedPattern: 'arn:\S+', Description: "A Stripe key as plain text, best a restricted one"}
  MonteCarloSecretArn: {Type: String, Default: "", AllowedPattern: '(arn:\S+)?', Description: JSON with mcd_id and mcd_token}
  WatchedTables: {Type: String, Default: "", Description: "Comma-separated database:schema.table"}
  FirstPeriod: {Type: String, AllowedPattern: '2\d{3}-(0[1-9]|1[0-2])', Description: "The first month that may be billed, as YYYY-MM"}
  Usage: {Type: String, Default: usage_events_daily, MinLength: 1, Description: "A table, or s3://bucket/key"}
  UsageS3Prefix: {Type: String, Default: "", AllowedPattern: '([a-z0-9.-]+/[^*?]*)?', Description: "For usage in S3, what may be read, as bucket/folder/"}
  NotifyEmail: {Type: String, Default: "", Description: "Gets notices and alarms; required unless NotifyUrl is set"}
  NotifyUrl: {Type: String, Default: "", NoEcho: true, AllowedPattern: '(https://\S+)?', Description: "An HTTPS endpoint for SNS, such as a pager's, that gets notices and alarms"}
  SubnetIds: {Type: String, Default: "", Description: "Comma-separated private subnets with a route to the internet; empty for no VPC"}
  SecurityGroupIds: {Type: String, Default: "", Description: Comma-separated}

  MemorySize: {Type: Number, Default: 1769, MinValue: 512, MaxValue: 10240, Description: "In MB. 1769 is one whole CPU, and a new account may allow only 512"}
  ProxyAccess: {Type: String, Default: private, AllowedValues: [public, private], Description: "A private proxy has no URL, so no script can use it"}
  SeparatePermissions: {Type: String, Default: "true", AllowedValues: ["true", "false"], Description: "Adds a policy each to look, to operate and to approve"}
  SecondPerson: {Type: String, Default: "false", AllowedValues: ["true", "false"], Description: Whether an approver can only agree to what an operator has asked for}
  PermissionsBoundaryArn: {Type: String, Default: "", AllowedPattern: '(arn:\S+)?', Description: A policy that bounds every role of the stack}
  EncryptionKeyArn: {Type: String, Default: "", AllowedPattern: '(arn:\S+:key/\S+)?', Description: "A KMS key for the topic, the queues and the logs"}

  Schedule: {Type: String, Default: "cron(0 2 1 * ? *)", Description: Bills the month before the one it fires in by UTC}
  ScheduleTimeZone: {Type: String, Default: UTC, Description: The schedule must still fire after midnight UTC on the 1st}
  ScheduleEnabled: {Type: String, Default: "true", AllowedValues: ["true", "false"]}
  WebhookEnabled: {Type: String, Default: "true", AllowedValues: ["true", "false"], Description: Applies only if Gate is montecarlo}
  Rate: {Type: Number, Default: 20, MinValue: 0.01, Description: Payments started per second}
  HeadroomPercent: {Type: Number, Default: 110, MinValue: 100, MaxValue: 10000, Description: The budget as a share of the expected total}
  GrowthLimitPercent: {Type: Number, Default: 200, MinValue: 100, MaxValue: 100000, Description: "The most that a budget grows to by itself, as a share of the last approved total"}

  UsageDatabaseSecretArn: {Type: String, Default: "", AllowedPattern: '(arn:\S+)?', Description: Only if the usage table is not beside the ledger}
  UsageColumns: {Type: String, Default: "", Description: "Other names for columns, as amount_cents=total,customer_id=account"}
  LineColumns: {Type: String, Default: "", Description: "Columns that tell a customer's lines apart, as product,usage_date"}
  TermsColumn: {Type: String, Default: "", Description: The column that gives each customer's terms}
  ReadinessQuery: {Type: String, Default: "", Description: SQL that says how far the source is loaded}
  Gate: {Type: String, Default: montecarlo, AllowedValues: [montecarlo, none]}
  GateSeconds: {Type: Number, Default: 15, MinValue: 0.1, MaxValue: 3600, Description: Time between checks for incidents in a run}
  WatchedMonitors: {Type: String, Default: "", Description: Comma-separated monitor ids}
  IgnoredAlertTypes: {Type: String, Default: "", Description: Comma-separated}
  IgnoredPriorities: {Type: String, Default: "", Description: Comma-separated}
  AlertLookbackDays: {Type: Number, Default: 180, MinValue: 1, MaxValue: 180, Description: How far back to look for open alerts}
  CircuitBreakers: {Type: String, Default: "", Description: Comma-separated rules to run before billing}
  RetryDays: {Type: String, Default: "2,5,7", AllowedPattern: 'none|\d+(,\d+){0,7}', Description: "Days before each retry of a decline, or none"}
  JumpFactor: {Type: Number, Default: 5, MinValue: 2, Description: Hold usage of this many times the last accepted bill}
  JumpFloor: {Type: Number, Default: 200, MinValue: 0, Description: Unless it is under this many times USD 0.50 or its rough equivalent}
  Collection: {Type: String, Default: charge, AllowedPattern: 'charge|invoice|external|net(0|[1-9][0-9]{0,2})', Description: "The terms of a customer whose row names none: charge, invoice, external, or net and a number of days"}
  Fallback: {Type: String, Default: "", AllowedPattern: '(net(0|[1-9][0-9]{0,2}))?', Description: "Terms such as net7, for an emailed invoice in place of a bill that cannot be charged"}
  AutomaticTax: {Type: String, Default: "false", AllowedValues: ["true", "false"], Description: Whether Stripe Tax adds tax to invoices}
  EarlierDescriptions: {Type: String, Default: "Usage billing for {period},Billing for {period}", Description: How an earlier script described its charges}
  Namespace: {Type: String, Default: monte-carlo-billing, AllowedPattern: '[\w.:/-]{1,100}', Description: Part of every idempotency key and tag}
  OverdueDays: {Type: Number, Default: 3, MinValue: 1, MaxValue: 365, Description: Report a month not complete this long after its end}
  RetentionDays: {Type: Number, Default: 400, AllowedValues: [7, 14, 30, 60, 90, 180, 365, 400, 731, 1827, 3653], Description: "For logs, expired keys and the proxy's calls"}
  Workers: {Type: Number, Default: 64, MinValue: 1, MaxValue: 1024, Description: "The most payments in flight, and so the most busy proxies"}
  ProxyConcurrency: {Type: Number, Default: 0, MinValue: 0, Description: Reserved concurrency for the proxy; 0 reserves none}
  ProxyConnections: {Type: Number, Default: 0, MinValue: 0, MaxValue: 100000, Description: "The connection limit of the proxy's database role; 0 derives one"}
  BillingTimeoutSeconds: {Type: Number, Default: 900, MinValue: 10, MaxValue: 900}
  RolePrefix: {Type: String, Default: billonce, AllowedPattern: '[a-z][a-z0-9_]{0,39}', Description: Of the database roles; two stacks on one server need two}
  KmsKeyArns: {Type: String, Default: "", Description: Comma-separated keys of your own that encrypt the secrets or the usage files}
  MonteCarloEndpoint: {Type: String, Default: "https://api.getmontecarlo.com/graphql", AllowedPattern: 'https://\S+|http://(127\.0\.0\.1|localhost)(:\d+)?(/\S*)?'}
  StripeContext: {Type: String, Default: "", AllowedPattern: '(acct_[A-Za-z0-9_/]{1,250})?', Description: "With an organization's Stripe key, the account that bills"}
  StripeApiBase: {Type: String, Default: "https://api.stripe.com", AllowedPattern: 'https://\S+|http://(127\.0\.0\.1|localhost)(:\d+)?(/\S*)?'}

Rules:
  AlarmsHaveDestination:
    RuleCondition: !Equals [!Ref NotifyEmail, ""]
    Assertions:
      - Assert: !Not [!Equals [!Ref NotifyUrl, ""]]
        AssertDescription: Set NotifyEmail or NotifyUrl, so that notices and alarms have a destination.
  GateHasCredentials:
    RuleCondition: !Equals [!Ref Gate, montecarlo]
    Assertions:
      - Assert: !Not [!Equals [!Ref MonteCarloSecretArn, ""]]
        AssertDescription: Set MonteCarloSecretArn, or set Gate to none to bill with no check for incidents.
  SubnetsHaveSecurityGroups:
    RuleCondition: !Not [!Equals [!Ref SubnetIds, ""]]
    Assertions:
      - Assert: !Not [!Equals [!Ref SecurityGroupIds, ""]]
        AssertDescription: SubnetIds needs SecurityGroupIds.
  SecondPersonHasPermissions:
    RuleCondition: !Equals [!Ref SecondPerson, "true"]
    Assertions:
      - Assert: !Equals [!Ref SeparatePermissions, "true"]
        AssertDescription: SecondPerson needs SeparatePermissions.

Conditions:
  InVpc: !And [!Not [!Equals [!Ref SubnetIds, ""]], !Not [!Equals [!Ref SecurityGroupIds, ""]]]
  HasEmail: !Not [!Equals [!Ref NotifyEmail, ""]]
  HasNotifyUrl: !Not [!Equals [!Ref NotifyUrl, ""]]
  HasKmsKeys: !Not [!Equals [!Ref KmsKeyArns, ""]]
  HasMonteCarlo: !Not [!Equals [!Ref MonteCarloSecretArn, ""]]
  HasUsageDatabase: !Not [!Equals [!Ref UsageDatabaseSecretArn, ""]]
  HasSchedule: !Equals [!Ref ScheduleEnabled, "true"]
  HasWebhook: !And [!Equals [!Ref WebhookEnabled, "true"], !Equals [!Ref Gate, montecarlo]]
  ReservesProxies: !Not [!Equals [!Ref ProxyConcurrency, "0"]]
  UsageIsInS3: !Not [!Equals [!Ref UsageS3Prefix, ""]]
  UsageIsElsewhere: !Or [!Condition HasUsageDatabase, !Condition UsageIsInS3]
  HasBoundary: !Not [!Equals [!Ref PermissionsBoundaryArn, ""]]
  HasDefaultMemory: !Equals [!Ref MemorySize, "1769"]
  HasEncryptionKey: !Not [!Equals [!Ref EncryptionKeyArn, ""]]
  HasOperators: !Equals [!Ref SeparatePermissions, "true"]
  HasSecondPerson: !Equals [!Ref SecondPerson, "true"]
  ProxyIsPublic: !Equals [!Ref ProxyAccess, public]
  ProxyIsPrivate: !Not [!Condition ProxyIsPublic]

Globals:
  Function:
    Runtime: python3.15
    Architectures: [x86_64]
    Layers: [!Ref CoreLayer]
    PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
    VpcConfig: !If
      - InVpc
      - {SubnetIds: !Split [",", !Ref SubnetIds], SecurityGroupIds: !Split [",", !Ref SecurityGroupIds]}
      - !Ref AWS::NoValue
    Environment:
      # Nothing here is secret. The proxy's URL here would make the proxy depend on itself.
      Variables:
        BILLONCE_STACK_NAME: !Ref AWS::StackName
        BILLONCE_DATABASE_HOST: !Ref DatabaseHost
        BILLONCE_DATABASE_PORT: !Ref DatabasePort
        BILLONCE_DATABASE_NAME: !Ref DatabaseName
        BILLONCE_DATABASE_SSL_MODE: !Ref DatabaseSslMode
        BILLONCE_DATABASE_USER_SUFFIX: !Ref DatabaseUserSuffix
        BILLONCE_ROLE_PREFIX: !Ref RolePrefix
        BILLONCE_USAGE: !Ref Usage
        BILLONCE_USAGE_COLUMNS: !Ref UsageColumns
        BILLONCE_LINE_COLUMNS: !Ref LineColumns
        BILLONCE_TERMS_COLUMN: !Ref TermsColumn
        BILLONCE_READINESS_QUERY: !Ref ReadinessQuery
        BILLONCE_GATE: !Ref Gate
        BILLONCE_GATE_SECONDS: !Ref GateSeconds
        BILLONCE_WATCHED_TABLES: !Ref WatchedTables
        BILLONCE_WATCHED_MONITORS: !Ref WatchedMonitors
        BILLONCE_IGNORED_ALERT_TYPES: !Ref IgnoredAlertTypes
        BILLONCE_IGNORED_PRIORITIES: !Ref IgnoredPriorities
        BILLONCE_ALERT_LOOKBACK_DAYS: !Ref AlertLookbackDays
        BILLONCE_CIRCUIT_BREAKERS: !Ref CircuitBreakers
        BILLONCE_FIRST_PERIOD: !Ref FirstPeriod
        BILLONCE_NAMESPACE: !Ref Namespace
        BILLONCE_RATE: !Ref Rate
        BILLONCE_WORKERS: !Ref Workers
        BILLONCE_HEADROOM_PERCENT: !Ref HeadroomPercent
        BILLONCE_GROWTH_LIMIT_PERCENT: !Ref GrowthLimitPercent
        BILLONCE_RETRY_DAYS: !Ref RetryDays
        BILLONCE_JUMP_FACTOR: !Ref JumpFactor
        BILLONCE_JUMP_FLOOR: !Ref JumpFloor
        BILLONCE_COLLECTION: !Ref Collection
        BILLONCE_FALLBACK: !Ref Fallback
        BILLONCE_AUTOMATIC_TAX: !Ref AutomaticTax
        BILLONCE_EARLIER_DESCRIPTIONS: !Ref EarlierDescriptions
        BILLONCE_OVERDUE_DAYS: !Ref OverdueDays
        BILLONCE_RETENTION_DAYS: !Ref RetentionDays
        MCD_API_ENDPOINT: !Ref MonteCarloEndpoint
        STRIPE_API_BASE: !Ref StripeApiBase
        # Empty in AWS. `sam local invoke --env-vars` can set only what is declared.
        DATABASE_URL: ""
        BILLONCE_USAGE_DATABASE_URL: ""
        BILLONCE_WEBHOOK_SECRET: ""
        MCD_DEFAULT_API_ID: ""
        MCD_DEFAULT_API_TOKEN: ""
        STRIPE_SECRET_KEY: ""
        AWS_ENDPOINT_URL_LAMBDA: ""
        AWS_ENDPOINT_URL_SNS: ""
        AWS_ENDPOINT_URL_SQS: ""

Resources:
  # Only the layer is built. The functions have no other dependencies, so they set SkipBuild,
  # without which SAM CLI before 1.173 rejects their runtime.
  CoreLayer:
    Type: AWS::Serverless::LayerVersion
    Metadata: {BuildMethod: makefile, BuildArchitecture: x86_64}
    Properties: {ContentUri: layers/core, CompatibleRuntimes: [python3.15], CompatibleArchitectures: [x86_64], RetentionPolicy: Delete}

  # SAM lets a role write to any log, so each function is denied all but its own.
  # This one may read neither the Stripe key nor another role's password, nor invoke the admin function.
  BillingFunction:
    Type: AWS::Serverless::Function
    Metadata: {SkipBuild: true}
    Properties:
      CodeUri: billing_fn
      Handler: billing.handler
      MemorySize: !Ref MemorySize
      Timeout: !Ref BillingTimeoutSeconds
      LoggingConfig: {LogGroup: !Ref BillingLogs}
      Environment:
        Variables:
          BILLONCE_DATABASE_SECRET_ARN: !GetAtt BillingLogin.Id
          BILLONCE_USAGE_DATABASE_SECRET_ARN: !Ref UsageDatabaseSecretArn
          BILLONCE_MONTE_CARLO_SECRET_ARN: !Ref MonteCarloSecretArn
          BILLONCE_WEBHOOK_SECRET_ARN: !GetAtt WebhookSecret.Id
          BILLONCE_VAULT_FUNCTION: !Ref VaultFunction
          BILLONCE_PROXY_URL: !If [ProxyIsPublic, !GetAtt ProxyFunctionUrl.FunctionUrl, ""]
          BILLONCE_PROXY_FUNCTION: !If [ProxyIsPublic, "", !Ref ProxyFunction]
          BILLONCE_QUEUE_URL: !Ref WorkQueue
          BILLONCE_TOPIC_ARN: !Ref Notices
      Policies:
        - !Ref RunAccess
        - !If [UsageIsElsewhere, !Ref UsageAccess, !Ref AWS::NoValue]
        - !If [HasKmsKeys, !Ref DecryptAccess, !Ref AWS::NoValue]
        - Statement:
            - {Effect: Allow, Action: "secretsmanager:GetSecretValue", Resource: [!GetAtt BillingLogin.Id, !GetAtt WebhookSecret.Id]}
            - {Effect: Allow, Action: ["sqs:SendMessage", "sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:GetQueueAttributes"], Resource: !GetAtt WorkQueue.Arn}
            - {Effect: Allow, Action: "sns:Publish", Resource: !Ref Notices}
            - {Effect: Deny, Action: "logs:*", NotResource: !GetAtt BillingLogs.Arn}
      EventInvokeConfig:
        DestinationConfig: {OnFailure: {Type: SQS, Destination: !GetAtt DeadLetters.Arn}}
      Events:
        Monthly:
          Type: ScheduleV2
          Properties:
            OmitName: true # Else a second stack's schedules would have the same names.
            ScheduleExpression: !Ref Schedule
            ScheduleExpressionTimezone: !Ref ScheduleTimeZone
            State: !If [HasSchedule, ENABLED, DISABLED]
            Input: '{"trigger": "schedule", "scheduled_time": "<aws.scheduler.scheduled-time>"}'
            DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}
            PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
        Sweep:
          Type: ScheduleV2
          Properties:
            OmitName: true
            ScheduleExpression: rate(15 minutes)
            Input: '{"trigger": "sweep"}'
            RetryPolicy: {MaximumRetryAttempts: 0}
            PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]

  AdminFunction:
    Type: AWS::Serverless::Function
    Metadata: {SkipBuild: true}
    Properties:
      CodeUri: billing_fn
      Handler: admin.handler
      MemorySize: !Ref MemorySize
      Timeout: 900
      LoggingConfig: {LogGroup: !Ref AdminLogs}
      Environment:
        Variables:
          BILLONCE_DATABASE_SECRET_ARN: !Ref DatabaseOwnerSecretArn
          BILLONCE_ROLE_SECRET_ARNS: !If
            - HasOperators
            - !Join [",", [!GetAtt BillingLogin.Id, !GetAtt MintingLogin.Id, !GetAtt ProxyLogin.Id, !GetAtt LookLogin.Id, !GetAtt OperateLogin.Id]]
            - !Join [",", [!GetAtt BillingLogin.Id, !GetAtt MintingLogin.Id, !GetAtt ProxyLogin.Id]]
          BILLONCE_PROXY_CONNECTIONS: !Ref ProxyConnections
          BILLONCE_SECOND_PERSON: !Ref SecondPerson
          BILLONCE_TOPIC_ARN: !Ref Notices
          BILLONCE_USAGE_DATABASE_SECRET_ARN: !Ref UsageDatabaseSecretArn
          BILLONCE_MONTE_CARLO_SECRET_ARN: !Ref MonteCarloSecretArn
          BILLONCE_VAULT_FUNCTION: !Ref VaultFunction
          BILLONCE_PROXY_URL: !If [ProxyIsPublic, !GetAtt ProxyFunctionUrl.FunctionUrl, ""]
          BILLONCE_PROXY_FUNCTION: !If [ProxyIsPublic, "", !Ref ProxyFunction]
      Policies:
        - !Ref RunAccess
        - !If [UsageIsElsewhere, !Ref UsageAccess, !Ref AWS::NoValue]
        - !If [HasKmsKeys, !Ref DecryptAccess, !Ref AWS::NoValue]
        - Statement:
            - Effect: Allow
              Action: secretsmanager:GetSecretValue
              Resource: [!Ref DatabaseOwnerSecretArn, !GetAtt BillingLogin.Id, !GetAtt MintingLogin.Id, !GetAtt ProxyLogin.Id]
            - {Effect: Deny, Action: "logs:*", NotResource: !GetAtt AdminLogs.Arn}
      Events:
        # In a VPC, a function that is idle for two weeks takes minutes to start. `pause` cannot wait.
        KeepActive:
          Type: ScheduleV2
          Properties:
            OmitName: true
            ScheduleExpression: rate(1 day)
            State: !If [InVpc, ENABLED, DISABLED]
            Input: '{"trigger": "keep-active"}'
            PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]

  # IAM cannot judge an event, so each lesser permission has a function of its own.
  OperateFunction:
    Type: AWS::Serverless::Function
    Condition: HasOperators
    Metadata: {SkipBuild: true}
    Properties:
      CodeUri: billing_fn
      Handler: admin.handler
      MemorySize: !Ref MemorySize
      Timeout: 900
      LoggingConfig: {LogGroup: !Ref OperateLogs}
      Environment:
        Variables:
          BILLONCE_PERMISSION: operate
          BILLONCE_SECOND_PERSON: !Ref SecondPerson
          BILLONCE_DATABASE_SECRET_ARN: !GetAtt OperateLogin.Id
          BILLONCE_USAGE_DATABASE_SECRET_ARN: !Ref UsageDatabaseSecretArn
          BILLONCE_MONTE_CARLO_SECRET_ARN: !Ref MonteCarloSecretArn
          BILLONCE_VAULT_FUNCTION: !Ref VaultFunction
          BILLONCE_PROXY_URL: !If [ProxyIsPublic, !GetAtt ProxyFunctionUrl.FunctionUrl, ""]
          BILLONCE_PROXY_FUNCTION: !If [ProxyIsPublic, "", !Ref ProxyFunction]
      Policies:
        - !Ref RunAccess
        - !If [UsageIsElsewhere, !Ref UsageAccess, !Ref AWS::NoValue]
        - !If [HasKmsKeys, !Ref DecryptAccess, !Ref AWS::NoValue]
        - Statement:
            - {Effect: Allow, Action: "secretsmanager:GetSecretValue", Resource: !GetAtt OperateLogin.Id}
            - {Effect: Deny, Action: "logs:*", NotResource: !GetAtt OperateLogs.Arn}
      Events:
        KeepActive:
          Type: ScheduleV2
          Properties:
            OmitName: true
            ScheduleExpression: rate(1 day)
            State: !If [InVpc, ENABLED, DISABLED]
            Input: '{"trigger": "keep-active"}'
            PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]

  LookFunction:
    Type: AWS::Serverless::Function
    Condition: HasOperators
    Metadata: {SkipBuild: true}
    Properties:
      CodeUri: billing_fn
      Handler: admin.handler
      MemorySize: !Ref MemorySize
      Timeout: 900
      LoggingConfig: {LogGroup: !Ref LookLogs}
      Environment:
        Variables:
          BILLONCE_PERMISSION: look
          BILLONCE_DATABASE_SECRET_ARN: !GetAtt LookLogin.Id
          BILLONCE_USAGE_DATABASE_SECRET_ARN: !Ref UsageDatabaseSecretArn
      Policies:
        - !If [UsageIsElsewhere, !Ref UsageAccess, !Ref AWS::NoValue]
        - !If [HasKmsKeys, !Ref DecryptAccess, !Ref AWS::NoValue]
        - Statement:
            - {Effect: Allow, Action: "secretsmanager:GetSecretValue", Resource: !GetAtt LookLogin.Id}
            - {Effect: Deny, Action: "logs:*", NotResource: !GetAtt LookLogs.Arn}

  VaultFunction:
    Type: AWS::Serverless::Function
    Metadata: {SkipBuild: true}
    Properties:
      CodeUri: vault_fn
      Handler: mint.handler
      MemorySize: !If [HasDefaultMemory, 1024, !Ref MemorySize]
      Timeout: 300 # For pruning. A caller of mint waits much less.
      LoggingConfig: {LogGroup: !Ref VaultLogs}
      Environment:
        Variables: {BILLONCE_DATABASE_SECRET_ARN: !GetAtt MintingLogin.Id, BILLONCE_PROXY_FUNCTION: !Ref ProxyFunction}
      Policies:
        - Statement:
            - {Effect: Allow, Action: "secretsmanager:GetSecretValue", Resource: !GetAtt MintingLogin.Id}
            - {Effect: Allow, Action: "lambda:InvokeFunction", Resource: !GetAtt ProxyFunction.Arn}
            - {Effect: Deny, Action: "logs:*", NotResource: !GetAtt VaultLogs.Arn}
      Events:
        Prune:
          Type: ScheduleV2
          Properties:
            OmitName: true
            ScheduleExpression: rate(1 day)
            Input: '{"action": "prune"}'
            PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]

  ProxyFunction:
    Type: AWS::Serverless::Function
    Metadata: {SkipBuild: true}
    Properties:
      CodeUri: vault_fn
      Handler: proxy.handler
      MemorySize: 512
      Timeout: 100 # Above the 75 seconds that it waits for Stripe.
      ReservedConcurrentExecutions: !If [ReservesProxies, !Ref ProxyConcurrency, !Ref AWS::NoValue]
      LoggingConfig: {LogGroup: !Ref ProxyLogs}
      Environment:
        Variables:
          BILLONCE_DATABASE_SECRET_ARN: !GetAtt ProxyLogin.Id
          BILLONCE_STRIPE_SECRET_ARN: !Ref StripeSecretArn
          STRIPE_CONTEXT: !Ref StripeContext
      Policies:
        - !If [HasKmsKeys, !Ref DecryptAccess, !Ref AWS::NoValue]
        - Statement:
            - {Effect: Allow, Action: "secretsmanager:GetSecretValue", Resource: [!GetAtt ProxyLogin.Id, !Ref StripeSecretArn]}
            - {Effect: Deny, Action: "logs:*", NotResource: !GetAtt ProxyLogs.Arn}

  # Written out, since SAM's FunctionUrlConfig cannot be switched off. These are the names that SAM
  # gives, so a stack that was deployed with it keeps its URL.
  ProxyFunctionUrl:
    Type: AWS::Lambda::Url
    Condition: ProxyIsPublic
    # The vault key is the credential, in the header that an AWS signature would take.
    Properties: {TargetFunctionArn: !Ref ProxyFunction, AuthType: NONE}
  ProxyFunctionUrlPublicPermissions:
    Type: AWS::Lambda::Permission
    Condition: ProxyIsPublic
    Properties: {Action: "lambda:InvokeFunctionUrl", FunctionName: !Ref ProxyFunction, Principal: "*", FunctionUrlAuthType: NONE}
  ProxyFunctionURLInvokeAllowPublicAccess:
    Type: AWS::Lambda::Permission
    Condition: ProxyIsPublic
    Properties: {Action: "lambda:InvokeFunction", FunctionName: !Ref ProxyFunction, Principal: "*", InvokedViaFunctionUrl: true}
  PrivateProxyAccess:
    Type: AWS::IAM::Policy
    Condition: ProxyIsPrivate
    Properties:
      PolicyName: private-proxy
      Roles: [!Ref BillingFunctionRole, !Ref AdminFunctionRole, !If [HasOperators, !Ref OperateFunctionRole, !Ref AWS::NoValue]]
      PolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: "lambda:InvokeFunction", Resource: !GetAtt ProxyFunction.Arn}]

  RunAccess:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Borrow a vault key, ask Monte Carlo and read usage # A new description would replace the policy.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "lambda:InvokeFunction", Resource: !GetAtt VaultFunction.Arn}
          - !If [HasMonteCarlo, {Effect: Allow, Action: "secretsmanager:GetSecretValue", Resource: !Ref MonteCarloSecretArn}, !Ref AWS::NoValue]
  UsageAccess:
    Type: AWS::IAM::ManagedPolicy
    Condition: UsageIsElsewhere
    Properties:
      Description: Read usage that is not beside the ledger
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - !If [HasUsageDatabase, {Effect: Allow, Action: "secretsmanager:GetSecretValue", Resource: !Ref UsageDatabaseSecretArn}, !Ref AWS::NoValue]
          - !If [UsageIsInS3, {Effect: Allow, Action: "s3:GetObject", Resource: !Sub "arn:${AWS::Partition}:s3:::${UsageS3Prefix}*"}, !Ref AWS::NoValue]
          - !If
            - UsageIsInS3
            - Effect: Allow
              Action: s3:ListBucket
              Resource: !Sub ["arn:${AWS::Partition}:s3:::${Bucket}", {Bucket: !Select [0, !Split ["/", !Ref UsageS3Prefix]]}]
              Condition: {StringLike: {"s3:prefix": !Sub ["${Folder}*", {Folder: !Select [1, !Split ["/", !Sub "${UsageS3Prefix}/"]]}]}}
            - !Ref AWS::NoValue
  DecryptAccess:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasKmsKeys
    Properties:
      Description: Decrypt only the secrets and files that a function may already read
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: kms:Decrypt
            Resource: !Split [",", !Ref KmsKeyArns]
            Condition: {StringLike: {"kms:ViaService": ["secretsmanager.*.amazonaws.com", "s3.*.amazonaws.com"]}}
  AdminChecksAccess:
    Type: AWS::IAM::Policy
    Properties:
      PolicyName: migrate-and-doctor
      Roles: [!Ref AdminFunctionRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "lambda:GetAccountSettings", Resource: "*"} # It takes no resource.
          - {Effect: Allow, Action: "sns:ListSubscriptionsByTopic", Resource: !Ref Notices}
          - !If [HasOperators, {Effect: Allow, Action: "secretsmanager:GetSecretValue", Resource: [!GetAtt LookLogin.Id, !GetAtt OperateLogin.Id]}, !Ref AWS::NoValue]
  EncryptionAccess:
    Type: AWS::IAM::Policy
    Condition: HasEncryptionKey
    Properties:
      PolicyName: encrypted-messages
      Roles: [!Ref BillingFunctionRole, !Ref BillingFunctionMonthlyRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ["kms:Decrypt", "kms:GenerateDataKey*"]
            Resource: !Ref EncryptionKeyArn
            Condition: {StringLike: {"kms:ViaService": ["sqs.*.amazonaws.com", "sns.*.amazonaws.com"]}}
  # CloudWatch Logs uses the key with the permissions of the role that writes the log.
  LogEncryptionAccess:
    Type: AWS::IAM::Policy
    Condition: HasEncryptionKey
    Properties:
      PolicyName: encrypted-logs
      Roles:
        - !Ref BillingFunctionRole
        - !Ref AdminFunctionRole
        - !Ref VaultFunctionRole
        - !Ref ProxyFunctionRole
        - !If [HasOperators, !Ref OperateFunctionRole, !Ref AWS::NoValue]
        - !If [HasOperators, !Ref LookFunctionRole, !Ref AWS::NoValue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ["kms:Decrypt", "kms:DescribeKey", "kms:GenerateDataKey"]
            Resource: !Ref EncryptionKeyArn
            Condition: {StringLike: {"kms:ViaService": "logs.*.amazonaws.com"}}
  # SAM lets each role manage network interfaces. Lambda needs that, and the function's code does not.
  NoNetworkChanges:
    Type: AWS::IAM::Policy
    Properties:
      PolicyName: no-network-changes
      Roles:
        - !Ref BillingFunctionRole
        - !Ref AdminFunctionRole
        - !Ref VaultFunctionRole
        - !Ref ProxyFunctionRole
        - !If [HasOperators, !Ref OperateFunctionRole, !Ref AWS::NoValue]
        - !If [HasOperators, !Ref LookFunctionRole, !Ref AWS::NoValue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Action: ec2:*
            Resource: "*"
            Condition: {ArnLike: {"lambda:SourceFunctionArn": !Sub "arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:*"}}

  # For people. Attach one to each person's role.
  LookPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasOperators
    Properties:
      Description: See billing, and change nothing
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "cloudformation:DescribeStacks", Resource: !Sub "arn:${AWS::Partition}:cloudformation:${AWS::Region}:${AWS::AccountId}:stack/${AWS::StackName}/*"}
          - {Effect: Allow, Action: "lambda:InvokeFunction", Resource: !GetAtt LookFunction.Arn}
  OperatePolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasOperators
    Properties:
      Description: Run, pause and correct billing, within the budget
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "cloudformation:DescribeStacks", Resource: !Sub "arn:${AWS::Partition}:cloudformation:${AWS::Region}:${AWS::AccountId}:stack/${AWS::StackName}/*"}
          - {Effect: Allow, Action: "lambda:InvokeFunction", Resource: [!GetAtt OperateFunction.Arn, !GetAtt BillingFunction.Arn]}
  ApprovePolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasOperators
    Properties:
      Description: Operate billing, and also approve, refund and migrate
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "cloudformation:DescribeStacks", Resource: !Sub "arn:${AWS::Partition}:cloudformation:${AWS::Region}:${AWS::AccountId}:stack/${AWS::StackName}/*"}
          - {Effect: Allow, Action: "lambda:InvokeFunction", Resource: [!GetAtt AdminFunction.Arn, !GetAtt BillingFunction.Arn]}
          # Only the operate function records a request, and no other policy can undo a denial.
          - !If [HasSecondPerson, {Effect: Deny, Action: "lambda:Invoke*", Resource: !Sub "${OperateFunction.Arn}*"}, !Ref AWS::NoValue]

  # `billonce migrate --stack` gives these passwords to the database's roles.
  BillingLogin:
    Type: AWS::SecretsManager::Secret
    Properties:
      GenerateSecretString: {SecretStringTemplate: !Sub '{"username": "${RolePrefix}_billing"}', GenerateStringKey: password, ExcludePunctuation: true}
  MintingLogin:
    Type: AWS::SecretsManager::Secret
    Properties:
      GenerateSecretString: {SecretStringTemplate: !Sub '{"username": "${RolePrefix}_minting"}', GenerateStringKey: password, ExcludePunctuation: true}
  ProxyLogin:
    Type: AWS::SecretsManager::Secret
    Properties:
      GenerateSecretString: {SecretStringTemplate: !Sub '{"username": "${RolePrefix}_proxy"}', GenerateStringKey: password, ExcludePunctuation: true}
  LookLogin:
    Type: AWS::SecretsManager::Secret
    Condition: HasOperators
    Properties:
      GenerateSecretString: {SecretStringTemplate: !Sub '{"username": "${RolePrefix}_look"}', GenerateStringKey: password, ExcludePunctuation: true}
  OperateLogin:
    Type: AWS::SecretsManager::Secret
    Condition: HasOperators
    Properties:
      GenerateSecretString: {SecretStringTemplate: !Sub '{"username": "${RolePrefix}_operate"}', GenerateStringKey: password, ExcludePunctuation: true}
  WebhookSecret:
    Type: AWS::SecretsManager::Secret
    Properties: {Description: Enter this as the secret of the webhook in Monte Carlo, GenerateSecretString: {ExcludePunctuation: true}}

  # Written out, since SAM's Api event cannot be switched off and its SQS event grants every queue.
  WebhookApi:
    Type: AWS::Serverless::Api
    Condition: HasWebhook
    Properties:
      StageName: live
      OpenApiVersion: 3.0.1
      EndpointConfiguration: {Type: REGIONAL}
      SecurityPolicy: SecurityPolicy_TLS13_1_2_2021_06 # TLS 1.2 or 1.3. The default accepts 1.0.
      EndpointAccessMode: BASIC
      AlwaysDeploy: true # A changed SecurityPolicy takes effect only with a new deployment.
      MethodSettings: [{ResourcePath: "/*", HttpMethod: "*", ThrottlingRateLimit: 5, ThrottlingBurstLimit: 20}]
      DefinitionBody:
        openapi: 3.0.1
        info: {title: !Ref AWS::StackName, version: "1"}
        paths:
          /webhook:
            post:
              responses: {"202": {description: Accepted}}
              x-amazon-apigateway-integration:
                type: aws_proxy
                httpMethod: POST
                uri: !Sub arn:${AWS::Partition}:apigateway:${AWS::Region}:lambda:path/2015-03-31/functions/${BillingFunction.Arn}/invocations
  WebhookPermission:
    Type: AWS::Lambda::Permission
    Condition: HasWebhook
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref BillingFunction
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${WebhookApi}/*/POST/webhook
  WorkQueueMapping:
    Type: AWS::Lambda::EventSourceMapping
    Properties:
      EventSourceArn: !GetAtt WorkQueue.Arn
      FunctionName: !Ref BillingFunction
      BatchSize: 1 # Each message may need a whole invocation.
      FunctionResponseTypes: [ReportBatchItemFailures]
      ScalingConfig: {MaximumConcurrency: 2}
  WorkQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: !If [HasEncryptionKey, false, true]
      KmsMasterKeyId: !If [HasEncryptionKey, !Ref EncryptionKeyArn, !Ref AWS::NoValue]
      VisibilityTimeout: 5400 # Six times the longest timeout. The sweep covers the wait.
      RedrivePolicy: {deadLetterTargetArn: !GetAtt DeadLetters.Arn, maxReceiveCount: 3}
  DeadLetters:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: !If [HasEncryptionKey, false, true]
      KmsMasterKeyId: !If [HasEncryptionKey, !Ref EncryptionKeyArn, !Ref AWS::NoValue]
      MessageRetentionPeriod: 1209600

  Notices: {Type: AWS::SNS::Topic, Properties: {KmsMasterKeyId: !If [HasEncryptionKey, !Ref EncryptionKeyArn, !Ref AWS::NoValue]}}
  NoticesByEmail: {Type: AWS::SNS::Subscription, Condition: HasEmail, Properties: {TopicArn: !Ref Notices, Protocol: email, Endpoint: !Ref NotifyEmail}}
  NoticesByUrl: {Type: AWS::SNS::Subscription, Condition: HasNotifyUrl, Properties: {TopicArn: !Ref Notices, Protocol: https, Endpoint: !Ref NotifyUrl}}

  # The log groups outlive the stack. Their events still expire after RetentionDays.
  BillingLogs:
    Type: AWS::Logs::LogGroup
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties: {RetentionInDays: !Ref RetentionDays, KmsKeyId: !If [HasEncryptionKey, !Ref EncryptionKeyArn, !Ref AWS::NoValue]}
  AdminLogs:
    Type: AWS::Logs::LogGroup
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties: {RetentionInDays: !Ref RetentionDays, KmsKeyId: !If [HasEncryptionKey, !Ref EncryptionKeyArn, !Ref AWS::NoValue]}
  OperateLogs:
    Type: AWS::Logs::LogGroup
    Condition: HasOperators
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties: {RetentionInDays: !Ref RetentionDays, KmsKeyId: !If [HasEncryptionKey, !Ref EncryptionKeyArn, !Ref AWS::NoValue]}
  LookLogs:
    Type: AWS::Logs::LogGroup
    Condition: HasOperators
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties: {RetentionInDays: !Ref RetentionDays, KmsKeyId: !If [HasEncryptionKey, !Ref EncryptionKeyArn, !Ref AWS::NoValue]}
  VaultLogs:
    Type: AWS::Logs::LogGroup
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties: {RetentionInDays: !Ref RetentionDays, KmsKeyId: !If [HasEncryptionKey, !Ref EncryptionKeyArn, !Ref AWS::NoValue]}
  ProxyLogs:
    Type: AWS::Logs::LogGroup
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties: {RetentionInDays: !Ref RetentionDays, KmsKeyId: !If [HasEncryptionKey, !Ref EncryptionKeyArn, !Ref AWS::NoValue]}

  BillingErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties: {
      AlarmDescription: "The billing function failed or timed out. Read its log, and run `billonce doctor`.", AlarmActions: [!Ref Notices],
      Namespace: AWS/Lambda, MetricName: Errors, Dimensions: [{Name: FunctionName, Value: !Ref BillingFunction}],
      Statistic: Sum, Period: 900, EvaluationPeriods: 1, ComparisonOperator: GreaterThanThreshold, Threshold: 0, TreatMissingData: notBreaching}
  VaultErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties: {
      AlarmDescription: "The vault function failed. Read its log, and run `billonce doctor`.", AlarmActions: [!Ref Notices],
      Namespace: AWS/Lambda, MetricName: Errors, Dimensions: [{Name: FunctionName, Value: !Ref VaultFunction}],
      Statistic: Sum, Period: 900, EvaluationPeriods: 1, ComparisonOperator: GreaterThanThreshold, Threshold: 0, TreatMissingData: notBreaching}
  ProxyErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties: {
      AlarmDescription: "The proxy failed or timed out. Read its log, and run `billonce doctor`.", AlarmActions: [!Ref Notices],
      Namespace: AWS/Lambda, MetricName: Errors, Dimensions: [{Name: FunctionName, Value: !Ref ProxyFunction}],
      Statistic: Sum, Period: 900, EvaluationPeriods: 1, ComparisonOperator: GreaterThanThreshold, Threshold: 0, TreatMissingData: notBreaching}
  DeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties: {
      AlarmDescription: "An event failed every try. Read it in the dead-letter queue, and run `billonce status`.", AlarmActions: [!Ref Notices],
      Namespace: AWS/SQS, MetricName: ApproximateNumberOfMessagesVisible, Dimensions: [{Name: QueueName, Value: !GetAtt DeadLetters.QueueName}],
      Statistic: Maximum, Period: 300, EvaluationPeriods: 1, ComparisonOperator: GreaterThanThreshold, Threshold: 0, TreatMissingData: notBreaching}
  UnknownOutcomesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties: {
      AlarmDescription: "A payment's outcome has been unknown for an hour. Run `billonce status`; do not charge it by hand.", AlarmActions: [!Ref Notices],
      Namespace: billonce, MetricName: OldestUnknownOutcome, Dimensions: [{Name: service, Value: !Ref AWS::StackName}],
      Statistic: Maximum, Period: 900, EvaluationPeriods: 1, ComparisonOperator: GreaterThanThreshold, Threshold: 3600, TreatMissingData: ignore}
  SweepSilentAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties: {
      AlarmDescription: "No sweep has reached the ledger for an hour, so nothing is resumed or reported. Run `billonce doctor`.", AlarmActions: [!Ref Notices],
      Namespace: billonce, MetricName: Sweeps, Dimensions: [{Name: service, Value: !Ref AWS::StackName}],
      Statistic: Sum, Period: 900, EvaluationPeriods: 4, ComparisonOperator: LessThanThreshold, Threshold: 1, TreatMissingData: breaching}

  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Properties:
      DashboardBody: !Sub |
        {"start": "-P7D", "widgets": [
          {"type": "alarm", "width": 24, "height": 2, "properties": {"title": "Alarms", "alarms": ["${BillingErrorsAlarm.Arn}", "${VaultErrorsAlarm.Arn}",
            "${ProxyErrorsAlarm.Arn}", "${DeadLettersAlarm.Arn}", "${UnknownOutcomesAlarm.Arn}", "${SweepSilentAlarm.Arn}"]}},
          {"type": "metric", "width": 12, "properties": {"title": "Records after each run", "region": "${AWS::Region}", "stat": "Maximum", "metrics": [
            ["billonce", "Paid", "service", "${AWS::StackName}"], [".", "Waiting", ".", "."], [".", "Invoiced", ".", "."], [".", "External", ".", "."],
            [".", "Declined", ".", "."], [".", "Held", ".", "."]]}},
          {"type": "metric", "width": 12, "properties": {"title": "Runs and webhooks", "region": "${AWS::Region}", "stat": "Sum", "metrics": [
            ["billonce", "Runs", "service", "${AWS::StackName}"], [".", "RunsHalted", ".", "."], [".", "WebhooksAccepted", ".", "."], [".", "WebhooksRefused", ".", "."]]}},
          {"type": "metric", "width": 12, "properties": {"title": "Late", "region": "${AWS::Region}", "stat": "Maximum", "period": 900, "metrics": [
            ["billonce", "OverduePeriods", "service", "${AWS::StackName}"], [".", "OldestUnknownOutcome", ".", ".", {"yAxis": "right"}]]}},
          {"type": "metric", "width": 12, "properties": {"title": "Proxy", "region": "${AWS::Region}", "stat": "Sum", "metrics": [
            ["AWS/Lambda", "Invocations", "FunctionName", "${ProxyFunction}"], [".", "Errors", ".", "."], [".", "Throttles", ".", "."], [".", "Url5xxCount", ".", "."]]}},
          {"type": "log", "width": 24, "properties": {"title": "Latest runs", "region": "${AWS::Region}", "view": "table",
            "query": "SOURCE '${BillingLogs}' | filter message = 'Run ended' | fields @timestamp, period, trigger, status, reason | sort @timestamp desc | limit 20"}}
        ]}

Outputs:
  AdminFunctionName: {Value: !Ref AdminFunction}
  BillingFunctionName: {Value: !Ref BillingFunction}
  WebhookUrl: {Condition: HasWebhook, Value: !Sub "https://${WebhookApi}.execute-api.${AWS::Region}.${AWS::URLSuffix}/live/webhook"}
  WebhookSecretArn: {Condition: HasWebhook, Value: !GetAtt WebhookSecret.Id}
  OperateFunctionName: {Condition: HasOperators, Value: !Ref OperateFunction}
  LookFunctionName: {Condition: HasOperators, Value: !Ref LookFunction}
  LookPolicyArn: {Condition: HasOperators, Value: !Ref LookPolicy}
  OperatePolicyArn: {Condition: HasOperators, Value: !Ref OperatePolicy}
  ApprovePolicyArn: {Condition: HasOperators, Value: !Ref ApprovePolicy}
  ProxyUrl: {Condition: ProxyIsPublic, Value: !GetAtt ProxyFunctionUrl.FunctionUrl}
  NoticesTopicArn: {Value: !Ref Notices}
  DeadLetterQueueUrl: {Value: !Ref DeadLetters}
  DashboardName: {Value: !Ref Dashboard}
