"""Lines in the manner of many trainers and home-made loops. In each, $S is the step and $L the loss."""

import pytest
from helpers import steps, values

from loss_doctor.model.series import Role

LOSSES = [2.5, 2.125, 1.875, 1.5625, 1.4375, 1.25, 1.1875, 1.0625]
STEPS = [10 * (n + 1) for n in range(len(LOSSES))]

WITH_STEPS = r"""
step $S loss $L
step=$S loss=$L
Step: $S, Loss: $L
step:$S,loss:$L,acc:0.5
Step $S - Loss $L - Acc 0.9
Step [$S/1000], Loss: $L
Epoch [1/5], Step [$S/600], Loss: $L
Train Epoch: 1 [$S/60000 (1%)]\tLoss: $L
loss: $L  [  $S/60000]
[1,   $S] loss: $L
Epoch: [0][$S/5005]\tTime 0.3 (0.4)\tData 0.0 (0.1)\tLoss $L (3.1000)\tAcc@1 1.0 (0.5)
Epoch: [0]  [ $S/1251]  eta: 0:10:00  lr: 0.000100  loss: $L (4.5000)  time: 0.5  data: 0.0  max mem: 100
Train: 0 [ $S/1251 (  4%)]  Loss: $L (6.93)  Time: 0.5s, 2000.00/s  (0.6s, 1800.00/s)  LR: 1.000e-04  Data: 0.01 (0.02)
[0/25][$S/1583]\tLoss_G: $L\tD(x): 0.5\tD(G(z)): 0.5 / 0.1
[Epoch 0/200] [Batch $S/938] [D loss: 0.693147] [G loss: $L]
Iteration $S, loss = $L
I0101 10:00:00.000000  1234 solver.cpp:228] Iteration $S (5.2 iter/s, 3.8s/20 iters), loss = $L\nI0101 10:00:00.000000  1234 solver.cpp:244]     Train net output #0: loss = 9.5 (* 1 = 9.5 loss)
INFO:tensorflow:loss = $L, step = $S (12.3 sec)
INFO:tensorflow:global step $S: loss = $L (0.5 sec/step)
INFO:tensorflow:Step $S per-step time 0.5s loss=$L
2024-01-01 10:00:00.123: step $S, loss = $L (300.0 examples/sec; 0.4 sec/batch)
Average loss at step $S: $L
Loss at step $S: $L
Loss after iteration $S: $L
Loss after $S examples: $L
Loss at $S: $L
Loss after mini-batch   $S: $L
Training loss (for one batch) at step $S: $L
Cost after iteration $S: $L
Minibatch loss at step $S: $L
Step $S, Minibatch Loss= $L, Training Accuracy= 0.500
After $S training step(s), loss on training batch is $L.
At step $S, the loss is $L
step $S: train loss $L, val loss 3.0000
step   $S/74 | loss $L (+0.50z)| norm 1.2 (+nanz)| lr 3.00e-04 | 100.0 ms | 50.0% bf16 MFU | 1000 tok/s
step   $S | loss: $L | lr 6.0000e-04 | norm: 1.2000 | dt: 100.00ms | tok/sec: 5000.00
$S train $L\n
| epoch   1 |   $S/ 2983 batches | lr 20.00 | ms/batch 30.00 | loss  $L | ppl   300.00
| epoch 001:    $S / 1000 loss=$L, nll_loss=0.900, ppl=3.0, wps=100, lr=0.001
[2024-01-01 10:00:00,000 INFO] Step $S/15000; acc: 1.0; ppl: 99.0; xent: $L; lr: 0.001;
Epoch 1 Batch $S Loss $L Accuracy 0.1000
epoch 1, iter $S, avg. loss $L, avg. ppl 100.00 cum. examples 320, speed 100.00 words/sec, time elapsed 1.00 sec
(epoch: 1, iters: $S, time: 0.100, data: 0.002) G_loss: $L
[epoch:  1, iter:      $S, lr:(2.000e-04,)] [eta: 1 day, 1:00:00, time (data): 0.1 (0.0)] l_pix: $L
[TRAIN] epoch: 1, iter: $S/1000, loss: $L, lr: 0.009, batch_cost: 0.3, reader_cost: 0.01, ips: 10.0 samples/sec | ETA 00:05:00
[2024/01/01 10:00:00] ppcls INFO: [Train][Epoch 1/20][Iter: $S/100]lr(Cosine): 0.1, top1: 0.1, CELoss: $L, loss: $L, batch_cost: 0.5s
2024-01-01 10:00:00,000 INFO [train.py:1000] (0/4) Epoch 1, batch $S, loss[loss=$L, simple_loss=0.5, over 700.00 frames. ], tot_loss[loss=3.3, simple_loss=0.6, over 9000.00 frames. ], batch size: 20, lr: 2.0e-02,
[step=$S/1000]\n    train/CrossEntropyLoss=$L\n    train/Perplexity=20.00\n    throughput/total_tokens=4,194,304
[batch=$S/1000]:\n\t Train time/batch: 3\n\t Train loss/train/total: $L\n\t Train metrics/train/LanguagePerplexity: 30.0
iteration: $S / 1000 | consumed_tokens: 4.1K | elapsed_time_per_iteration_ms: 200 | lm_loss: $L | lr: 0.0001 | grad_norm: 1.2
Epoch 1 | iter $S step 1 | loss train: $L, val: n/a | iter time: 100.00 ms
iter $S step $S: loss $L, iter time: 100.00ms (optimizer.step)
Epoch:[1/2]($S/5000) loss:$L lr:0.000500 epoch_Time:10.0min:
Training epoch 0, iteration $S/99 | lr: 1e-05 | global_batch_size: 8 | global_step: $S | reduced_train_loss: $L | consumed_samples: 80
global_step $S, loss $L, ppl 20.1
{'step': $S, 'loss': tensor($L, device='cuda:0', grad_fn=<NllLossBackward0>), 'lr': 0.001}
{'step': $S, 'loss': np.float32($L)}
step $S {'train/loss': Array($L, dtype=float32)}
step $S loss tf.Tensor($L, shape=(), dtype=float32)
step $S loss [$L]
INFO 2024-01-01 10:00:00 ot_train.py:232 step:$S smpl:2K ep:3 epch:0.06 loss:$L grdn:10.5 lr:1.0e-05 updt_s:0.1
[Step $S] loss: $L
<step $S> <loss $L>
#$S loss: $L
it: $S, loss: $L
Iter:     $S,  Train Loss:  $L,  Train Acc: 50.00%,  Val Loss:   3.1,  Val Acc: 40.00%,  Time: 0:00:10 *
[Iter $S] Loss: $L  PSNR: 20.1
[TRAIN] Iter: $S Loss: $L  PSNR: 20.5
第$S步 损失: $L
训练次数：$S，Loss：$L
step：$S，loss：$L
step $S => loss $L
step $S -> loss -> $L
step $S\tloss\t$L
step $S ... loss $L
step $S, loss(train)=$L, loss(val)=3.5
step $S | total_loss $L | cls_loss 0.5 | box_loss 0.4 | loss_weight 2.0
step $S | loss_scale 65536 | loss $L | best_loss 0.9
step $S | trainLoss $L | valLoss 3.2
step $S | mse $L | mae 0.3
step $S | Loss/train: $L
step $S | avg_loss:$L,time:3s
2024-01-01T10:00:00.0000000Z step $S loss $L
trainer-1  | step $S loss $L
0: [default0]:step $S loss $L
(RayTrainWorker pid=123, ip=10.0.0.1) step $S loss $L
[1,0]<stdout>:step $S loss $L
2024-01-01 10:00:00 | INFO | test_train.py:12 | step $S loss $L
\x1b[32mstep\x1b[0m \x1b[1m$S\x1b[0m \x1b[31mloss\x1b[0m: \x1b[1m$L\x1b[0m
INFO:root:Step:$S,Loss:$L
Step $S/1000 (1.0%) Loss=$L ETA=3m
Batch $S of 500. Loss: $L. Elapsed: 0:00:05.
steps:   1%|▏         | $S/1000 [00:10<10:00,  1.00it/s, loss=$L]
loss $L:   1%|▏         | $S/1000 [00:10<10:00,  1.00it/s]
$Sit [00:10,  1.00it/s, loss=$L]
Epoch 0:   1%|          | $S/1000 [00:10<10:00,  1.00it/s, v_num=0, train/loss_step=$L, val/loss=3.10]
Epoch 0/9  ━━━━━╸━━━━━━━━━━━ $S/1000 0:00:10 • 0:10:00 1.00it/s v_num: 0.000 train_loss: $L
 $S/1000 ━━━━━━━━━━━━━━━━━━━━ 10s 10ms/step - accuracy: 0.5000 - loss: $L
{"step": $S, "train": {"loss": $L}, "val": {"loss": 3.5}}
{"step": $S, "name": "loss", "value": $L}\n{"step": $S, "name": "accuracy", "value": 0.5}
{"mode": "train", "iter": $S, "loss": $L}\n{"mode": "val", "iter": $S, "loss": 9.5}
{"level": "info", "msg": "step $S loss $L"}
{"log":"step $S loss $L\\n","stream":"stdout","time":"2024-01-01T10:00:00.0Z"}
DLL 2024-01-01 10:00:00.000000 - Epoch: 0 Iteration: $S  train.loss : $L  train.total_ips : 100.0 img/s
---------\n| time/ | |\n|    total_timesteps | $S |\n| train/ | |\n|    loss | $L |\n---------
| loss | $L |\n| step | $S |\n----------
('step', $S), ('loss', $L)
step $S loss: ($L, 0.5)
step $S train/val loss: $L/3.5
step $S, $L loss, 0.5 acc
step $S dataset=wiki loss $L
step $S id=3fa85f64-5717-4562-b3fc-2c963f66afa6 loss $L
Validation loss $S: 9.5\nstep $S loss $L
step $S\nloss: $L\nacc: 0.4
Validation at step $S: loss 9.9\nstep $S loss $L
step $S loss $L\nSaving best model, loss improved from 9.9 to 9.1\nTest set: Average loss: 9.5, Accuracy: 9/10 (90%)
""".strip().split("\n")

BY_EPOCH = r"""
Epoch $S: loss $L
Epoch $S/100 - loss: $L - val_loss: 3.0
Epoch: 0$S cost= $L
Epoch [$S/100] train_loss: $L valid_loss: 3.1 best_loss: 0.5
epoch $S, loss $L, train acc 0.500, test acc 0.400, time 1.0 sec
Epoch $S/100\n----------\ntrain Loss: $L Acc: 0.5000\nval Loss: 3.0000 Acc: 0.4000
Epoch: $S | Epoch Time: 0m 5s\n\tTrain Loss: $L | Train PPL:  20.000\n\t Val. Loss: 3.000 |  Val. PPL:  21.000
Epoch: $S \tTraining Loss: $L \tValidation Loss: 3.000000\nValidation loss decreased (3.1 --> 3.0).  Saving model ...
====> Epoch: $S Average loss: $L\n====> Test set loss: 3.0000
======== Epoch $S / 100 ========\nTraining...\n  Average training loss: $L\nRunning Validation...\n  Validation Loss: 3.00
epoch: $S, lr: 1.00e-03 - train loss: $L - valid loss: 3.0, valid ErrorRate: 0.1
Epoch $S/100\n10/10 - 1s - loss: $L - accuracy: 0.5 - val_loss: 3.0 - 1s/epoch - 10ms/step
Epoch $S/100\n - 1s - loss: $L - acc: 0.5 - val_loss: 3.0
Epoch $S | Train: loss=$L acc=0.5 | Val: loss=3.0 acc=0.4
[epoch $S] train_loss: $L  val_accuracy: 0.5
epoch $S training [time: 1.00s, train loss: $L]
Epoch $S finished ! Loss: $L
EPOCH $S done: loss $L - lr 0.1
Epoch:$S/100\nTotal Loss: $L || Val Loss: 3.000
Epoch $S, Train loss: $L, Test loss: 3.0
ep$S loss $L
Epoch $S Iter 391 Loss $L
    epoch          : $S\n    loss           : $L\n    accuracy       : 0.5\n    val_loss       : 3.0
Train Loss: $L, Epoch: $S
Loss after $S epochs: $L
Loss for epoch $S = $L
""".strip().split("\n")

TABLES = [
    ("epoch     train_loss  valid_loss  accuracy  time", "$S         $L    3.000000    0.500000  00:05"),
    (
        "  epoch    train_loss    valid_acc    valid_loss     dur\n-------  ------  -----",
        "  $S  \x1b[36m$L\x1b[0m  0.5  3.0  0.1",
    ),
    ("| Step | Training Loss | Validation Loss |\n|---|---|---|", "| $S | $L | 3.0 |"),
    ("Step\tTraining Loss\tValidation Loss", "$S\t$L\t3.0"),
    ("epoch       main/loss   validation/main/loss  elapsed_time", "$S           $L    3.0        5.5"),
    (
        "      Epoch    GPU_mem   box_loss   cls_loss  Instances       Size",
        "  $S/100  2.1G  $L  3.1  20  640: 100%|██| 8/8 [00:02<00:00,  3.1it/s]",
    ),
    (
        "      Epoch    GPU_mem   box_loss   cls_loss  Instances       Size",
        "\x1b[K  $S/100  2.1G  $L  3.1  20  640: 100% ━━━━━━━━━━━━ 8/8 3.1it/s 2.6s",
    ),
    (
        "     Epoch   gpu_mem       box       obj       cls     total    labels  img_size",
        "  $S/299  2.1G  0.1  0.1  0.1  $L  20  640",
    ),
]


def filled(template, header=""):
    template = template.replace(r"\\n", "\0").replace(r"\t", "\t").replace(r"\n", "\n").replace(r"\x1b", "\x1b")
    rows = (
        template.replace("$S", str(step)).replace("$L", str(loss)) for step, loss in zip(STEPS, LOSSES, strict=True)
    )
    return "\n".join((f"Loading data, seed 7\n{header}", *rows)).replace("\0", r"\n") + "\n"


@pytest.mark.parametrize("template", WITH_STEPS + BY_EPOCH)
def test_finds_the_loss_and_its_counter(scan, template):
    diagnosis = scan(filled(template))
    assert values(diagnosis) == LOSSES
    assert steps(diagnosis) == STEPS


@pytest.mark.parametrize(("header", "row"), TABLES)
def test_reads_tables_under_a_header(scan, header, row):
    diagnosis = scan(filled(row, header))
    assert values(diagnosis) == LOSSES
    assert steps(diagnosis) == STEPS


@pytest.mark.parametrize("template", [line for line in BY_EPOCH if "3.0" in line])
def test_keeps_the_evaluation_loss_apart(scan, template):
    assert set(scan(filled(template))._run.first(Role.EVAL_LOSS).value) == {3.0}


@pytest.mark.parametrize("word", ["00nan", "00inf", "-0inf"])
def test_a_nan_that_is_padded_with_zeros(scan, word):
    log = "".join(f"step {n} loss: {loss}\n" for n, loss in enumerate(["0.512", "0.401", "0.333", word, word, word]))
    assert [(found.rule, found.index) for found in scan(log).findings if found.severity == "error"] == [("nan", 3)]
