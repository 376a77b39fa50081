-- Schema version 2, as Hone 0.2.0 wrote it for tests/cli/data/tiny.onnx, dumped by sqlite3 with the run's samples
-- truncated to three. Never edit this file: add one for a later version.
PRAGMA application_id = 1215262309;
PRAGMA user_version = 2;
PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE settings (
        id INTEGER PRIMARY KEY,
        target TEXT NOT NULL,
        device TEXT NOT NULL,
        threads INTEGER NOT NULL CHECK (threads > 0),
        code_version TEXT NOT NULL,
        UNIQUE (target, device, threads, code_version)
      ) STRICT;
INSERT INTO settings VALUES(1,'x86-64-linux-avx2','amd-25-1 caches=32K,512K,32768K features=sse4_2,popcnt,avx,avx2,fma,f16c,bmi1,bmi2,abm,movbe',1,'halide-21.0.0+ef902a62f270');
CREATE TABLE workloads (
        id INTEGER PRIMARY KEY,
        workload TEXT NOT NULL UNIQUE
      ) STRICT;
INSERT INTO workloads VALUES(1,'{"counted":{"x":[0,0],"y":[0,0]},"epilogue":[{"formula":"relu","operand":{"batch":1,"channels":1,"gap":0,"height":1,"width":1},"operand_type":"float32","reversed":false,"source":"none","type":"float32"}],"groups":1,"input":{"batch":1,"channels":3,"gap":0,"height":8,"width":8},"kind":"conv","output":{"batch":1,"channels":8,"gap":0,"height":8,"width":8},"type":"float32","walk":[],"walk_start":0,"weight_zero":"shared","window":{"x":{"dilation":1,"pad_after":1,"pad_before":1,"size":3,"stride":1},"y":{"dilation":1,"pad_after":1,"pad_before":1,"size":3,"stride":1}}}');
CREATE TABLE trials (
        id INTEGER PRIMARY KEY,
        added TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ')),
        setting_id INTEGER NOT NULL REFERENCES settings,
        workload_id INTEGER NOT NULL REFERENCES workloads,
        schedule TEXT NOT NULL,
        phase TEXT NOT NULL,
        outcome TEXT NOT NULL,
        message TEXT NOT NULL,
        samples INTEGER NOT NULL,
        seconds REAL,
        steady_seconds REAL,
        reference_seconds REAL,
        predicted_seconds REAL,
        spent_seconds REAL NOT NULL  -- Its share of the wall time that its batch took, compiling included.
      ) STRICT;
INSERT INTO trials VALUES(1886786549277987951,'2027-01-08T03:44:32.588Z',1,1,'{"block_tiles":6,"chunks":1,"column_groups":1,"paired_rows":0,"prefetch_input":false,"prefetch_output":true,"prefetch_weights":false,"tile_rows":11,"tile_vectors":1,"unroll":1,"winograd_x":1,"winograd_y":1}','screen','ok','',3,1.5030000000000000515e-06,1.5030000000000000515e-06,9.7267000000000002329e-05,6.3157206569905365422e-07,0.63747831457142856148);
INSERT INTO trials VALUES(1886786549279419180,'2027-01-08T03:44:32.588Z',1,1,'{"block_tiles":1,"chunks":1,"column_groups":1,"paired_rows":0,"prefetch_input":false,"prefetch_output":false,"prefetch_weights":false,"tile_rows":4,"tile_vectors":1,"unroll":1,"winograd_x":4,"winograd_y":4}','screen','ok','',200,1.2520000000000000408e-06,1.0010000000000000298e-06,9.7267000000000002329e-05,6.5656977627576061911e-07,0.63747831457142856148);
INSERT INTO trials VALUES(1886786549280193155,'2027-01-08T03:44:32.588Z',1,1,'{"block_tiles":1,"chunks":1,"column_groups":1,"paired_rows":0,"prefetch_input":false,"prefetch_output":false,"prefetch_weights":false,"tile_rows":8,"tile_vectors":1,"unroll":1,"winograd_x":4,"winograd_y":2}','screen','ok','',200,1.1319999999999999191e-06,1.0847825512227365174e-06,9.7267000000000002329e-05,6.6309335514659989438e-07,0.63747831457142856148);
INSERT INTO trials VALUES(1886786549280451868,'2027-01-08T03:44:32.588Z',1,1,'{"block_tiles":8,"chunks":1,"column_groups":1,"paired_rows":0,"prefetch_input":false,"prefetch_output":true,"prefetch_weights":false,"tile_rows":8,"tile_vectors":1,"unroll":1,"winograd_x":1,"winograd_y":1}','screen','ok','',3,1.6729999999999999062e-06,1.707073319755600844e-06,9.7267000000000002329e-05,6.3594870890822387662e-07,0.63747831457142856148);
INSERT INTO trials VALUES(1886786549280500461,'2027-01-08T03:44:32.588Z',1,1,'{"block_tiles":6,"chunks":1,"column_groups":1,"paired_rows":0,"prefetch_input":false,"prefetch_output":true,"prefetch_weights":false,"tile_rows":11,"tile_vectors":1,"unroll":1,"winograd_x":1,"winograd_y":1}','duel','ok','',3,1.6929999999999999264e-06,1.6929999999999999264e-06,9.5959999999999996038e-05,6.3157206569905365422e-07,0.63747831457142856148);
INSERT INTO trials VALUES(1886786549280520705,'2027-01-08T03:44:32.589Z',1,1,'{"block_tiles":1,"chunks":1,"column_groups":1,"paired_rows":0,"prefetch_input":false,"prefetch_output":false,"prefetch_weights":false,"tile_rows":4,"tile_vectors":1,"unroll":1,"winograd_x":4,"winograd_y":4}','duel','ok','',200,1.0819999999999999743e-06,1.0746957561267183709e-06,9.5959999999999996038e-05,6.5656977627576061911e-07,0.63747831457142856148);
INSERT INTO trials VALUES(1886786549280821625,'2027-01-08T03:44:32.589Z',1,1,'{"block_tiles":1,"chunks":1,"column_groups":1,"paired_rows":0,"prefetch_input":false,"prefetch_output":false,"prefetch_weights":false,"tile_rows":8,"tile_vectors":1,"unroll":1,"winograd_x":4,"winograd_y":2}','duel','ok','',200,9.8200000000000008471e-07,1.0332056186491333984e-06,9.5959999999999996038e-05,6.6309335514659989438e-07,0.63747831457142856148);
INSERT INTO trials VALUES(1886786549868044840,'2027-01-08T03:44:33.150Z',1,1,'{"block_tiles":1,"chunks":1,"column_groups":1,"paired_rows":0,"prefetch_input":false,"prefetch_output":false,"prefetch_weights":false,"tile_rows":8,"tile_vectors":1,"unroll":1,"winograd_x":4,"winograd_y":2}','model','ok','',13562,9.6200000000000006443e-07,1.0332056186491333984e-06,NULL,6.6309335514659989438e-07,0.14053461600000000109);
INSERT INTO trials VALUES(1886786549868695795,'2027-01-08T03:44:33.150Z',1,1,'{"block_tiles":6,"chunks":1,"column_groups":1,"paired_rows":0,"prefetch_input":false,"prefetch_output":true,"prefetch_weights":false,"tile_rows":11,"tile_vectors":1,"unroll":1,"winograd_x":1,"winograd_y":1}','model','ok','',13562,1.6539999999999999611e-06,1.7801781668383109573e-06,NULL,6.3157206569905365422e-07,0.14053461600000000109);
INSERT INTO trials VALUES(1886786549868817618,'2027-01-08T03:44:33.150Z',1,1,'{"block_tiles":1,"chunks":1,"column_groups":1,"paired_rows":0,"prefetch_input":false,"prefetch_output":false,"prefetch_weights":false,"tile_rows":4,"tile_vectors":1,"unroll":1,"winograd_x":4,"winograd_y":4}','model','ok','',13562,1.2219999999999999044e-06,1.3053213264870990917e-06,NULL,6.5656977627576061911e-07,0.14053461600000000109);
INSERT INTO trials VALUES(1886786549869272562,'2027-01-08T03:44:33.150Z',1,1,'{"block_tiles":8,"chunks":1,"column_groups":1,"paired_rows":0,"prefetch_input":false,"prefetch_output":true,"prefetch_weights":false,"tile_rows":8,"tile_vectors":1,"unroll":1,"winograd_x":1,"winograd_y":1}','model','ok','',13562,1.6429999999999999818e-06,1.7691726782176774412e-06,NULL,6.3594870890822387662e-07,0.14053461600000000109);
INSERT INTO trials VALUES(1886786552886493511,'2027-01-08T03:44:36.029Z',1,1,'{"block_tiles":6,"chunks":1,"column_groups":1,"paired_rows":0,"prefetch_input":false,"prefetch_output":true,"prefetch_weights":false,"tile_rows":11,"tile_vectors":1,"unroll":1,"winograd_x":1,"winograd_y":1}','duel','ok','',200,1.8835000000000000507e-06,1.7801781668383109573e-06,9.8098999999999997069e-05,6.3157206569905365422e-07,0.014999999999999999444);
CREATE TABLE plans (
        id INTEGER PRIMARY KEY,
        added TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ')),
        setting_id INTEGER NOT NULL REFERENCES settings,
        model TEXT NOT NULL,
        model_name TEXT NOT NULL,
        plain_float INTEGER NOT NULL,
        layers TEXT NOT NULL,
        seconds REAL
      ) STRICT;
INSERT INTO plans VALUES(1886786550022855760,'2027-01-08T03:44:33.297Z',1,'aced8e94230ef9b1','tiny.onnx',0,'[{"origin":"default","plain":false,"schedule":{"block_tiles":1,"chunks":1,"column_groups":1,"paired_rows":0,"prefetch_input":false,"prefetch_output":false,"prefetch_weights":false,"tile_rows":1,"tile_vectors":1,"unroll":1,"winograd_x":1,"winograd_y":1}},{"origin":"measured","plain":false,"schedule":{"block_tiles":1,"chunks":1,"column_groups":1,"paired_rows":0,"prefetch_input":false,"prefetch_output":false,"prefetch_weights":false,"tile_rows":8,"tile_vectors":1,"unroll":1,"winograd_x":4,"winograd_y":2}},{"origin":"default","plain":false,"schedule":{"block_tiles":1,"chunks":1,"column_groups":1,"paired_rows":0,"prefetch_input":false,"prefetch_output":false,"prefetch_weights":false,"tile_rows":1,"tile_vectors":1,"unroll":1,"winograd_x":1,"winograd_y":1}}]',1.6530000000000000977e-06);
INSERT INTO plans VALUES(1886786552887368966,'2027-01-08T03:44:36.029Z',1,'aced8e94230ef9b1','tiny.onnx',0,'[{"origin":"default","plain":false,"schedule":{"block_tiles":1,"chunks":1,"column_groups":1,"paired_rows":0,"prefetch_input":false,"prefetch_output":false,"prefetch_weights":false,"tile_rows":1,"tile_vectors":1,"unroll":1,"winograd_x":1,"winograd_y":1}},{"origin":"measured","plain":false,"schedule":{"block_tiles":1,"chunks":1,"column_groups":1,"paired_rows":0,"prefetch_input":false,"prefetch_output":false,"prefetch_weights":false,"tile_rows":8,"tile_vectors":1,"unroll":1,"winograd_x":4,"winograd_y":2}},{"origin":"default","plain":false,"schedule":{"block_tiles":1,"chunks":1,"column_groups":1,"paired_rows":0,"prefetch_input":false,"prefetch_output":false,"prefetch_weights":false,"tile_rows":1,"tile_vectors":1,"unroll":1,"winograd_x":1,"winograd_y":1}}]',1.4380000000000000386e-06);
CREATE TABLE contests (
        id INTEGER PRIMARY KEY,
        added TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ')),
        setting_id INTEGER NOT NULL REFERENCES settings,
        graph TEXT NOT NULL,
        plain_float INTEGER NOT NULL,
        outcome TEXT NOT NULL
      ) STRICT;
INSERT INTO contests VALUES(1886786544603510797,'2027-01-08T03:44:28.130Z',1,'74a710e0e0d4a582',0,'{"contestants":[{"layers":3,"predicted_seconds":6.425720656990536e-07,"ruled_out":false,"rules":[],"seconds":0.0}],"form":"","notes":[],"saturation":"saturated after 2 rounds, with 10 nodes","winner":0}');
CREATE TABLE layer_lists (
        hash TEXT PRIMARY KEY,
        layers TEXT NOT NULL
      ) STRICT;
INSERT INTO layer_lists VALUES('4db36d9d8be76501','[{"algorithm":"","bytes":1536.0,"macs":0.0,"name":"x.rearranged","origin":"default","quantized":false,"schedule":"tile 1x1, block 1","seconds":0.0,"shape":"rearrange 3x8x8 > 8x8x3","workload":"{\"counted\":{\"x\":[0,0],\"y\":[0,0]},\"epilogue\":[],\"groups\":1,\"input\":{\"batch\":1,\"channels\":8,\"gap\":0,\"height\":3,\"width\":8},\"kind\":\"rearrange\",\"output\":{\"batch\":1,\"channels\":3,\"gap\":0,\"height\":8,\"width\":8},\"type\":\"float32\",\"walk\":[{\"size\":64,\"stride\":1},{\"size\":3,\"stride\":64}],\"walk_start\":0,\"weight_zero\":\"shared\",\"window\":{\"x\":{\"dilation\":1,\"pad_after\":0,\"pad_before\":0,\"size\":1,\"stride\":1},\"y\":{\"dilation\":1,\"pad_after\":0,\"pad_before\":0,\"size\":1,\"stride\":1}}}"},{"algorithm":"Winograd 2x4","bytes":3680.0,"macs":13824.0,"name":"c","origin":"measured","quantized":false,"schedule":"tile 8x1, block 1","seconds":0.0,"shape":"conv 3x3 8x8x3 > 8x8x8 +relu","workload":"{\"counted\":{\"x\":[0,0],\"y\":[0,0]},\"epilogue\":[{\"formula\":\"relu\",\"operand\":{\"batch\":1,\"channels\":1,\"gap\":0,\"height\":1,\"width\":1},\"operand_type\":\"float32\",\"reversed\":false,\"source\":\"none\",\"type\":\"float32\"}],\"groups\":1,\"input\":{\"batch\":1,\"channels\":3,\"gap\":0,\"height\":8,\"width\":8},\"kind\":\"conv\",\"output\":{\"batch\":1,\"channels\":8,\"gap\":0,\"height\":8,\"width\":8},\"type\":\"float32\",\"walk\":[],\"walk_start\":0,\"weight_zero\":\"shared\",\"window\":{\"x\":{\"dilation\":1,\"pad_after\":1,\"pad_before\":1,\"size\":3,\"stride\":1},\"y\":{\"dilation\":1,\"pad_after\":1,\"pad_before\":1,\"size\":3,\"stride\":1}}}"},{"algorithm":"","bytes":4096.0,"macs":0.0,"name":"y.rearranged","origin":"default","quantized":false,"schedule":"tile 1x1, block 1","seconds":0.0,"shape":"rearrange 8x8x8 > 8x8x8","workload":"{\"counted\":{\"x\":[0,0],\"y\":[0,0]},\"epilogue\":[],\"groups\":1,\"input\":{\"batch\":1,\"channels\":8,\"gap\":0,\"height\":8,\"width\":8},\"kind\":\"rearrange\",\"output\":{\"batch\":1,\"channels\":8,\"gap\":0,\"height\":8,\"width\":8},\"type\":\"float32\",\"walk\":[{\"size\":8,\"stride\":1},{\"size\":64,\"stride\":8}],\"walk_start\":0,\"weight_zero\":\"shared\",\"window\":{\"x\":{\"dilation\":1,\"pad_after\":0,\"pad_before\":0,\"size\":1,\"stride\":1},\"y\":{\"dilation\":1,\"pad_after\":0,\"pad_before\":0,\"size\":1,\"stride\":1}}}"}]');
CREATE TABLE runs (
        id INTEGER PRIMARY KEY,
        series_model TEXT NOT NULL,
        series_target TEXT NOT NULL,
        series_device TEXT NOT NULL,
        series_threads INTEGER NOT NULL CHECK (series_threads > 0),
        time_ms INTEGER NOT NULL,
        machine TEXT NOT NULL,
        revision TEXT NOT NULL,
        status TEXT NOT NULL CHECK (status IN ('ok', 'wrong', 'failed')),
        failure TEXT NOT NULL,
        tuning_seconds REAL NOT NULL,
        estimated INTEGER NOT NULL,
        reference_seconds REAL NOT NULL,
        peak_float32 REAL NOT NULL,
        peak_int8 REAL NOT NULL,
        library_hash TEXT NOT NULL,
        library_bytes INTEGER NOT NULL,
        memory_bytes INTEGER NOT NULL,
        rewrites TEXT NOT NULL,
        peers TEXT NOT NULL,
        layer_list TEXT NOT NULL REFERENCES layer_lists,
        layer_seconds BLOB NOT NULL,
        samples BLOB NOT NULL CHECK (status != 'ok' OR length(samples) > 0),
        setting_id INTEGER NOT NULL REFERENCES settings,
        UNIQUE (series_model, series_target, series_device, series_threads, time_ms, machine)
      ) STRICT;
INSERT INTO runs VALUES(1886786551763471491,'tiny.onnx','x86-64-linux-avx2','AMD EPYC',1,1799379874903,'vm','','ok','',0.0,0,9.5843999999999999177e-05,49849494135.0,81072414878.0,'f147a2726ea981d9',33194,6152192,'[]','[]','4db36d9d8be76501',X'c19d76bec028783ee09fe5889ba4b03ef6fc8cb24efa8a3e',X'c28dd391d50dc13eeeefb81d2488b63ee2ba6447a335b83e',1);
CREATE TABLE imports (
        id INTEGER PRIMARY KEY,
        added TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ')),
        setting_id INTEGER NOT NULL REFERENCES settings,
        hash TEXT NOT NULL,
        probe TEXT NOT NULL
      ) STRICT;
INSERT INTO imports VALUES(1886786552886302903,'2027-01-08T03:44:36.028Z',1,'991f0b7c159677f0',replace('processor	: 0\nvendor_id	: AuthenticAMD\ncpu family	: 25\nmodel		: 1\nmodel name	: AMD EPYC\nstepping	: 1\nmicrocode	: 0x1000065\ncpu MHz		: 2445.406\ncache size	: 512 KB\nphysical id	: 0\nsiblings	: 2\ncore id		: 0\ncpu cores	: 2\napicid		: 0\ninitial apicid	: 0\nfpu		: yes\nfpu_exception	: yes\ncpuid level	: 16\nwp		: yes\nflags		: fpu de pse tsc msr pae mce cx8 apic sep mtrr pge mca cmov pat pse36 clflush mmx fxsr sse sse2 ht syscall nx mmxext fxsr_opt pdpe1gb rdtscp lm constant_tsc rep_good nopl xtopology nonstop_tsc cpuid extd_apicid tsc_known_freq pni pclmulqdq ssse3 fma cx16 pcid sse4_1 sse4_2 x2apic movbe popcnt tsc_deadline_timer aes xsave avx f16c rdrand hypervisor lahf_lm cmp_legacy cr8_legacy abm sse4a misalignsse 3dnowprefetch osvw topoext ssbd ibrs ibpb stibp vmmcall fsgsbase tsc_adjust bmi1 avx2 smep bmi2 erms invpcid rdseed adx smap clflushopt clwb sha_ni xsaveopt xsavec xgetbv1 xsaves clzero xsaveerptr wbnoinvd arat umip pku ospke vaes vpclmulqdq rdpid fsrm\nbugs		: sysret_ss_attrs spectre_v1 spectre_v2 spec_store_bypass srso ibpb_no_ret spectre_v2_user tsa\nbogomips	: 4890.81\nTLB size	: 2560 4K pages\nclflush size	: 64\ncache_alignment	: 64\naddress sizes	: 48 bits physical, 48 bits virtual\npower management:\nusable cores: 2\ncore: 0 1024 0 0 32768 524288 33554432\ncore: 1 1024 0 0 32768 524288 33554432\n','\n',char(10)));
CREATE INDEX trials_by_workload ON trials (setting_id, workload_id);
CREATE INDEX plans_by_model ON plans (model);
CREATE INDEX contests_by_graph ON contests (graph);
COMMIT;
