import pytest

from loss_doctor.display.masking import masked, names_a_secret

KEY = "c0de" * 8


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("train.py --password hunter --lr 3", "train.py --password *** --lr 3"),
        ("--token abc --db-password=1234", "--token *** --db-password=***"),
        ("['run', '--hf_token', 'plain', '--lr', '3']", "['run', '--hf_token', '***', '--lr', '3']"),
        (f"--neptune_key {KEY}", "--neptune_key ***"),
        ("password=a!b@c#d and more", "password=*** and more"),
        ("{'client_secret': 'two words', 'lr': 3}", "{'client_secret': '***', 'lr': 3}"),
        ("Namespace(api_key=abc, lr=3)", "Namespace(api_key=***, lr=3)"),
        ("  wandb_api_key ........ abc", "  wandb_api_key ........ ***"),
        ("AWS_SECRET_ACCESS_KEY=a/b+c", "AWS_SECRET_ACCESS_KEY=***"),
        ("AccountName=me;AccountKey=ab+/==;Suffix=x", "AccountName=me;AccountKey=***;Suffix=x"),
        ("Authorization: Basic dXNlcg==", "Authorization: Basic ***"),
        ("{'Authorization': 'Token abc'}", "{'Authorization': 'Token ***'}"),
        ("password  =  abc SLACK_TOKEN=a-1 db_pass=x", "password  =  *** SLACK_TOKEN=*** db_pass=***"),
        ("{'password': b'abc'} Server=a;Pwd=b;", "{'password': b'***'} Server=a;Pwd=***;"),
        ("curl -u me:abc host.invalid", "curl -u me:*** host.invalid"),
        ("postgres://me:a/b@host.invalid", "postgres://me:***@host.invalid"),
        (f"wandb login --relogin {KEY}", "wandb login --relogin ***"),
        (f"Cookie: a=1; session={KEY}", "Cookie: ***"),
        ("docker login -u me -p abc host.invalid", "docker login -u me -p *** host.invalid"),
        ("secret_key_base=abc api_keys=['abc']", "secret_key_base=*** api_keys=['***']"),
        ("password='a\"b', lr=3", "password='***', lr=3"),
        (f"https://host.invalid/bot12:{KEY}/send", "https://host.invalid/bot12:***/send"),
        ("X-Api-Key: abc", "X-Api-Key: ***"),
        (f"sent Bearer {KEY}", "sent Bearer ***"),
        (f"wandb login {KEY}", "wandb login ***"),
        ("MY_TOKEN=123e4567-e89b-12d3-a456-426614174000", "MY_TOKEN=***"),
        (f"https://{KEY}@host.invalid/a.git", "https://***@host.invalid/a.git"),
        (f"https://{KEY}:x-oauth-basic@host.invalid", "https://***:***@host.invalid"),
        ("postgres://me:p@ss@host.invalid/db", "postgres://me:***@host.invalid/db"),
        ("redis://:abc@host.invalid", "redis://:***@host.invalid"),
        ("https://host.invalid/a?v=1&sig=a%2Fb&n=2", "https://host.invalid/a?v=1&sig=***&n=2"),
        ("https://host.invalid/a?X-Amz-Signature=ab", "https://host.invalid/a?X-Amz-Signature=***"),
        ("https://host.invalid/api/webhooks/12/ab-c", "https://host.invalid/api/webhooks/***"),
    ],
)
def test_a_secret_is_known_by_its_place(line, shown):
    assert masked(line) == masked(shown) == shown


@pytest.mark.parametrize(
    "line",
    [
        "eos_token=<|endoftext|>, pad_token_id=0, max_tokens=512, hub_token=<HUB_TOKEN>, api_key=None",
        "Unexpected key: model.layers.10.self_attn.q_proj.weight",
        "EOS_TOKEN=</s> forward_pass: 0.012",
        "KeyError: 'attention_mask_2d'",
        "loss_per_token: 0.123456789012345 forward pass: 12ms",
        "The password was refused, and the secret is missing",
        "--use_auth_token --lr 3",
        "ssh://git@host.invalid/a.git http://localhost:6006/a@b",
        "mkdir -p out && ssh login01",
        "columns ['password', 'label']",
    ],
)
def test_what_is_no_secret_stays(line):
    assert masked(line) == line


def test_keys_that_name_a_secret():
    keys = ["db.password", "HF_TOKEN", "token", "wandb_key", "eos_token", "label_key", "max_tokens", "pwd"]
    assert list(filter(names_a_secret, keys)) == keys[:4]
