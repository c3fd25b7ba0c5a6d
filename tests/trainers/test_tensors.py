import weakref

from helpers import values

from loss_doctor import Monitor


def test_a_monitor_reads_tensors_and_keeps_no_graph(jobs, recwarn):
    torch, monitor = jobs.torch, Monitor()
    weight = torch.ones(1, requires_grad=True)
    leaf = weakref.ref(weight)
    for step, loss in enumerate([4 * weight, (3 * weight).sum(), (2 * weight).bfloat16(), weight], start=1):
        monitor.log({"loss": loss, "logits": torch.ones(3)}, torch.tensor(step))
    del weight, loss
    assert leaf() is None
    assert (values(monitor.diagnosis()), monitor.diagnosis().loss.last_step) == ([4, 3, 2, 1], 4)
    assert not recwarn
